/// As `interpolate`, which rounds its positions otherwise and so can be one element off.
fn resize_nearest<const D: usize, K: Basic>(mut x: Tensor<D, K>, sizes: &[usize]) -> Tensor<D, K> {
    for (axis, &size) in (2..).zip(sizes) {
        let old = x.dims()[axis];
        let scale = size as f32 / old as f32;
        let positions = (0..size).map(|at| ((at as f32 / scale) as i64).min(old as i64 - 1));
        let positions = TensorData::new(positions.collect(), [size]);
        let indices = Tensor::from_data(positions, (&x.device(), DType::I64));
        x = x.select(axis, indices);
    }
    x
}
