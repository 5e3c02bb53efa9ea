/// Turns weights that were stored as float16 into float32, which the model computes in.
pub fn widened(self) -> Self {
    struct Widen;
    impl ModuleMapper for Widen {
        fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
            param.map(|weight| {
                if weight.dtype() != DType::F16 {
                    return weight;
                }
                let is_trained = weight.is_require_grad();
                weight.cast(FloatDType::F32).detach().set_require_grad(is_trained)
            })
        }
    }
    self.map(&mut Widen)
}
