//! One contender of `contest.py`. Whose model it runs makes no difference to this code.

use std::time::Instant;

use burn::tensor::kind::Basic;
use burn::tensor::{DType, Device, Tensor, TensorData};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};

const TURN_SECONDS: f64 = 0.4;

pub struct Inputs<'a>(pub SafeTensors<'a>);

impl Inputs<'_> {
    pub fn read<const D: usize, K: Basic>(&self, name: &str) -> Tensor<D, K> {
        let view = self.0.tensor(name).unwrap();
        let dtype = if view.dtype() == Dtype::I64 { DType::I64 } else { DType::F32 };
        let data = TensorData::from_bytes_vec(view.data().to_vec(), view.shape().to_vec(), dtype);
        Tensor::from_data(data, (&Device::default(), dtype))
    }
}

pub fn serve(forward: impl Fn(&Inputs) -> Vec<TensorData>) {
    let arguments: Vec<_> = std::env::args().collect();
    let [.., source, destination] = arguments.as_slice() else { panic!("no files are named") };
    let bytes = std::fs::read(source).unwrap();
    let inputs = Inputs(SafeTensors::deserialize(&bytes).unwrap());
    let outputs = forward(&inputs);
    let views = outputs.iter().enumerate().map(|(at, data)| {
        let view = TensorView::new(Dtype::F32, data.shape().to_vec(), data.as_bytes());
        (at.to_string(), view.unwrap())
    });
    safetensors::serialize_to_file(views, None, destination.as_ref()).unwrap();
    println!("ready");
    for _ in std::io::stdin().lines() {
        let mut times = Vec::new();
        while times.iter().sum::<f64>() < TURN_SECONDS {
            let start = Instant::now();
            std::hint::black_box(forward(&inputs));
            times.push(start.elapsed().as_secs_f64());
        }
        times.sort_by(f64::total_cmp);
        println!("{}", times[times.len() / 2]);
    }
}
