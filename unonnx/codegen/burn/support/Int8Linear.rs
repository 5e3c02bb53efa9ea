/// A frozen linear layer with 8-bit weights, which rounds its input to 8 bits too.
#[derive(Module, Debug)]
pub struct Int8Linear {
    /// `[inputs, outputs]`.
    pub weight: Param<Tensor<2, Int>>,
    /// A single number, or one for each output. So is the zero point.
    pub weight_scale: Param<Tensor<1>>,
    pub weight_zero_point: Option<Param<Tensor<1, Int>>>,
    pub bias: Option<Param<Tensor<1>>>,
}

impl Int8Linear {
    pub fn new(inputs: usize, outputs: usize, dtype: DType, device: &Device) -> Self {
        Self {
            weight: zero_codes([inputs, outputs], dtype, device),
            weight_scale: frozen([1], device),
            weight_zero_point: None,
            bias: None,
        }
    }

    pub fn per_channel(self) -> Self {
        let weight_scale = frozen([self.weight.dims()[1]], &self.weight.device());
        Self { weight_scale, ..self }
    }

    pub fn with_zero_point(self) -> Self {
        let zero_point = zero_codes(self.weight_scale.dims(), self.weight.dtype(), &self.weight.device());
        Self { weight_zero_point: Some(zero_point), ..self }
    }

    pub fn with_bias(self) -> Self {
        let bias = frozen([self.weight.dims()[1]], &self.weight.device());
        Self { bias: Some(bias), ..self }
    }

    pub fn forward<const D: usize>(&self, x: Tensor<D>) -> Tensor<D> {
        let zero_point = self.weight_zero_point.as_ref().map(Param::val);
        let y = int8_matmul(x, self.weight.val(), self.weight_scale.val(), zero_point);
        if let Some(bias) = &self.bias { y + bias.val().unsqueeze() } else { y }
    }
}
