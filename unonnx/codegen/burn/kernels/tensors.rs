/// Flex's own form of a tensor, whose elements can be read where they lie.
type Storage = FloatTensor<Flex>;

/// None for another back end or dtype, under autodiff, and without elements.
fn floats<const D: usize>(x: &Tensor<D>) -> Option<Storage> {
    let storage = x.clone().try_into_primitive::<Flex>().ok()?;
    (storage.dtype() == DType::F32 && storage.layout().num_elements() > 0).then_some(storage)
}

/// Like `floats`, in row-major order.
fn in_order<const D: usize>(x: &Tensor<D>) -> Option<Storage> {
    Some(floats(x)?.to_contiguous())
}

/// A layer's bias, or zeros if it has none.
fn bias_of(bias: &Option<Param<Tensor<1>>>, length: usize) -> Option<Vec<f32>> {
    let Some(bias) = bias else { return Some(vec![0.0; length]) };
    Some(in_order(&bias.val())?.storage().to_vec()).filter(|bias| bias.len() == length)
}

fn tensor_of<const D: usize>(elements: Vec<f32>, shape: [usize; D]) -> Tensor<D> {
    Tensor::from_primitive::<Flex>(Storage::from_data(TensorData::new(elements, shape)))
}
