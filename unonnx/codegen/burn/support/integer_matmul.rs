/// Float products are the fast ones, and f32 sums 256 products of bytes exactly.
fn integer_matmul<const D: usize, const A: usize, const B: usize>(
    a: Tensor<D, Int>,
    a_zero_point: Tensor<A, Int>,
    b: Tensor<D, Int>,
    b_zero_point: Tensor<B, Int>,
) -> Tensor<D, Int> {
    let a = a.cast(FloatDType::F32) - a_zero_point.cast(FloatDType::F32).unsqueeze();
    let b = b.cast(FloatDType::F32) - b_zero_point.cast(FloatDType::F32).unsqueeze();
    let length = a.dims()[D - 1];
    let part = |start: usize| {
        let end = length.min(start + 256);
        let left = a.clone().slice_dim(D - 1, start..end);
        let right = b.clone().slice_dim(D - 2, start..end);
        matmul_or_empty(left, right).cast(IntDType::I32)
    };
    let later = (256..length).step_by(256);
    later.fold(part(0), |sums, start| sums + part(start))
}
