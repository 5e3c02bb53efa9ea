/// A frozen linear layer with weights of a few bits, and a scale for each block of a row.
#[derive(Module, Debug)]
pub struct BlockLinear {
    /// `[outputs, blocks, bytes]`, with the first code of a byte in its lowest bits.
    pub weight: Param<Tensor<3, Int>>,
    pub weight_scale: Param<Tensor<2>>,
    /// Packed as the weights are. Without it, the middle code stands for zero.
    pub weight_zero_point: Option<Param<Tensor<2, Int>>>,
    pub bias: Option<Param<Tensor<1>>>,
    pub bits: usize,
}

impl BlockLinear {
    pub fn new(inputs: usize, outputs: usize, bits: usize, block_size: usize, device: &Device) -> Self {
        let blocks = inputs / block_size;
        Self {
            weight: zero_codes([outputs, blocks, block_size * bits / 8], DType::U8, device),
            weight_scale: frozen([outputs, blocks], device),
            weight_zero_point: None,
            bias: None,
            bits,
        }
    }

    pub fn with_zero_point(self) -> Self {
        let [outputs, blocks, _] = self.weight.dims();
        let shape = [outputs, (blocks * self.bits).div_ceil(8)];
        let zero_point = zero_codes(shape, DType::U8, &self.weight.device());
        Self { weight_zero_point: Some(zero_point), ..self }
    }

    pub fn with_bias(self) -> Self {
        let bias = frozen([self.weight.dims()[0]], &self.weight.device());
        Self { bias: Some(bias), ..self }
    }

    pub fn forward<const D: usize>(&self, x: Tensor<D>) -> Tensor<D> {
        let zero_point = self.weight_zero_point.as_ref().map(Param::val);
        let y = block_matmul(x, self.weight.val(), self.weight_scale.val(), zero_point, self.bits);
        if let Some(bias) = &self.bias { y + bias.val().unsqueeze() } else { y }
    }
}
