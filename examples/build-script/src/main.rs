use burn::tensor::{Device, Tensor};

pub mod model {
    include!(concat!(env!("OUT_DIR"), "/model/model.rs"));
}

fn main() {
    let model = model::Model::default();
    let output = model.forward(Tensor::ones([1, 3], &Device::default()));
    println!("{:?}", output.into_data().iter().collect::<Vec<f32>>());
}
