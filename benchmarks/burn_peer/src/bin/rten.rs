//! rten as a contender: `rten MODEL IN OUT`.

#[path = "../contender.rs"]
#[allow(dead_code)]
mod contender;

use burn::tensor::TensorData;
use rten::{Model, ModelOptions, Value};
use rten_tensor::{Layout, Tensor};
use safetensors::Dtype;

fn main() {
    let path = std::env::args().nth(1).unwrap();
    let model: Model = ModelOptions::with_all_ops().prepack_weights(true).load_file(path).unwrap();
    contender::serve(|inputs| {
        let feed = model.input_ids().iter().map(|&id| {
            let view = inputs.0.tensor(model.node_info(id).unwrap().name().unwrap()).unwrap();
            let value: Value = if view.dtype() == Dtype::I64 {
                // rten has no wider integers.
                let numbers =
                    view.data().as_chunks().0.iter().map(|n| i64::from_le_bytes(*n) as i32);
                Tensor::from_data(view.shape(), numbers.collect::<Vec<_>>()).into()
            } else {
                let numbers = view.data().as_chunks().0.iter().map(|n| f32::from_le_bytes(*n));
                Tensor::from_data(view.shape(), numbers.collect::<Vec<_>>()).into()
            };
            (id, value.into())
        });
        let outputs = model.run(feed.collect(), model.output_ids(), None).unwrap();
        let tensors = outputs.into_iter().map(|value| value.into_tensor::<f32>().unwrap());
        let data = tensors.map(|tensor| (tensor.shape().to_vec(), tensor.into_data()));
        data.map(|(shape, numbers)| TensorData::new(numbers, shape)).collect()
    });
}
