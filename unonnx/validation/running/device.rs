// Stands in for a bundle's example, to learn whether a GPU back end works on this machine.
use burn::tensor::{Device, Tensor};

fn main() {
    let device = Device::default();
    assert_eq!(Tensor::<1>::ones([2], &device).sum().into_scalar::<f32>(), 2.0);
    println!("{}", device.identity().map(|identity| identity.name).unwrap_or_default());
}
