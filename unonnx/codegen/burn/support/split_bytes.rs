/// Each byte of the last axis as several codes, the lowest first.
fn split_bytes<const D: usize>(packed: Tensor<D, Int>, bits: usize) -> Tensor<D, Int> {
    let mut shape = packed.dims();
    shape[D - 1] *= 8 / bits;
    let column: Tensor<2, Int> = packed.reshape([-1, 1]);
    let codes = (0..8).step_by(bits).map(|shift| {
        let shifted = column.clone().bitwise_right_shift_scalar(shift);
        shifted.bitwise_and_scalar((1 << bits) - 1)
    });
    Tensor::cat(codes.collect(), 1).reshape(shape)
}
