fn zero_codes<const D: usize>(shape: [usize; D], dtype: DType, device: &Device) -> Param<Tensor<D, Int>> {
    Param::initialized(ParamId::new(), Tensor::zeros(shape, (device, dtype)))
}
