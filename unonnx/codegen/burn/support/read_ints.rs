/// The `N` elements of a tensor, read back from its device.
fn read_ints<const N: usize, const D: usize>(x: Tensor<D, Int>) -> [i64; N] {
    let data = x.into_data();
    let mut elements = data.iter::<i64>();
    core::array::from_fn(|_| elements.next().expect("the tensor is too short"))
}
