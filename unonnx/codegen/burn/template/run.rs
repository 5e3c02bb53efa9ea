//! Runs the model: `cargo run --release --example run -- IN.safetensors OUT.safetensors`.

use std::error::Error;
use std::time::Instant;

${imports}use burn::tensor::kind::Basic;
use burn::tensor::{BoolStore, DType, Device, Tensor, TensorData};
use $library::Model;
use safetensors::tensor::{Dtype, SafeTensors, TensorView};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [source, destination] = arguments.as_slice() else {
        return Err("usage: run IN.safetensors OUT.safetensors".into());
    };
    let bytes = std::fs::read(source)?;
    let device = Device::default();
    let model = $load;
    let inputs = Inputs { file: SafeTensors::deserialize(&bytes)?, device };
    let start = Instant::now();
    let outputs = run(&model, &inputs)?;
    eprintln!("forward took {:.3} ms", start.elapsed().as_secs_f64() * 1e3);
    let mut views = Vec::new();
    for Output { name, dtype, shape, data } in &outputs {
        views.push((*name, TensorView::new(*dtype, shape.clone(), data.as_bytes())?));
    }
    Ok(safetensors::serialize_to_file(views, None, destination.as_ref())?)
}

fn run(model: &Model, $inputs: &Inputs) -> Result<Vec<Output>> {
$steps    let outputs = model.forward($arguments);
    Ok($outputs)
}

pub struct Inputs<'a> {
    pub file: SafeTensors<'a>,
    pub device: Device,
}

impl Inputs<'_> {
    /// The tensor called `name`, which must have this dtype and rank.
    pub fn read<const D: usize, K: Basic>(
        &self,
        name: &str,
        dtype: Dtype,
        rank: usize,
    ) -> Result<Tensor<D, K>> {
        let view = self.file.tensor(name).map_err(|_| format!("the input {name:?} is missing"))?;
        let mut shape = view.shape().to_vec();
        if view.dtype() != dtype || shape.len() != rank {
            let found = format!("{} {shape:?}", view.dtype());
            return Err(format!("{name:?} must be {dtype} of rank {rank}, not {found}").into());
        }
        shape.resize(D, 1); // Burn has no rank 0.
        let dtype = burn_dtype(dtype);
        let data = TensorData::from_bytes_vec(view.data().to_vec(), shape, dtype);
        // Each back end has its own way to store a bool.
        Ok(match dtype {
            DType::Bool(_) => Tensor::from_data(data, &self.device),
            _ => Tensor::from_data(data, (&self.device, dtype)),
        })
    }
}

struct Output {
    name: &'static str,
    dtype: Dtype,
    shape: Vec<usize>,
    data: TensorData,
}

fn output<const D: usize, K: Basic>(
    name: &'static str,
    tensor: Tensor<D, K>,
    dtype: Dtype,
    rank: usize,
) -> Output {
    let shape = tensor.dims()[..rank].to_vec();
    if dtype != Dtype::BOOL {
        assert_eq!(tensor.dtype(), burn_dtype(dtype), "{name:?} has the wrong dtype");
    }
    Output { name, dtype, shape, data: tensor.into_data().convert_dtype(burn_dtype(dtype)) }
}

fn burn_dtype(dtype: Dtype) -> DType {
    match dtype {
        Dtype::BOOL => DType::Bool(BoolStore::Native),
        Dtype::I8 => DType::I8,
        Dtype::I16 => DType::I16,
        Dtype::I32 => DType::I32,
        Dtype::I64 => DType::I64,
        Dtype::U8 => DType::U8,
        Dtype::U16 => DType::U16,
        Dtype::U32 => DType::U32,
        Dtype::U64 => DType::U64,
        Dtype::F16 => DType::F16,
        Dtype::BF16 => DType::BF16,
        Dtype::F32 => DType::F32,
        Dtype::F64 => DType::F64,
        other => unreachable!("no model has {other} inputs or outputs"),
    }
}
