//! Converted from ONNX by unonnx.

#![cfg_attr(not(feature = "std"), no_std)]

pub mod kernels;

extern crate alloc;

use alloc::vec::Vec;

use burn::module::{Module, Param, ParamId};
use burn::nn::{Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig, Linear, LinearConfig};
use burn::store::{ModuleRecord, RecordError};
use burn::tensor::kind::Basic;
use burn::tensor::{Bytes, Device, FloatDType, Int, Shape, Tensor};

pub use burn;

/// Where the weights are on the machine that builds this crate.
pub const WEIGHTS_FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/model.bpk");

/// Like `reshape`, which would read a size of 0 as "keep this axis".
fn reshape_exactly<const D: usize, const N: usize, K: Basic>(
    x: Tensor<D, K>,
    shape: [usize; N],
) -> Tensor<N, K> {
    let options = (&x.device(), x.dtype());
    if shape.contains(&0) { Tensor::empty(shape, options) } else { x.reshape(shape) }
}

/// Counts negative indices from the end of an axis of this size.
fn wrap_indices<const D: usize>(indices: Tensor<D, Int>, size: usize) -> Tensor<D, Int> {
    let is_negative = indices.clone().lower_scalar(0);
    indices.clone().mask_where(is_negative, indices + size as i64)
}

#[derive(Module, Debug)]
pub struct Embeddings {
    pub word_embeddings: Embedding,
    pub token_type_embeddings: Embedding,
    pub position_ids: Param<Tensor<2, Int>>,
    pub position_embeddings: Embedding,
    pub layer_norm: LayerNorm,
}

impl Embeddings {
    pub fn new(device: &Device) -> Self {
        Self {
            word_embeddings: EmbeddingConfig::new(30522, 384).init(device),
            token_type_embeddings: EmbeddingConfig::new(2, 384).init(device),
            position_ids: Param::initialized(ParamId::new(), Tensor::zeros([1, 512], device)),
            position_embeddings: EmbeddingConfig::new(512, 384).init(device),
            layer_norm: LayerNormConfig::new(384).with_epsilon(1e-12).init(device),
        }
    }

    pub fn forward(&self, input_ids: Tensor<2, Int>, token_type_ids: Tensor<2, Int>) -> Tensor<3> {
        let [_, sequence] = input_ids.dims();
        let input_ids = wrap_indices(input_ids, 30522);
        let x = self.word_embeddings.forward(input_ids);
        let token_type_ids = wrap_indices(token_type_ids, 2);
        let x = x + self.token_type_embeddings.forward(token_type_ids);
        let indices = self.position_ids.val().slice_dim(1, ..sequence.min(512));
        self.layer_norm.forward(x + self.position_embeddings.forward(indices))
    }
}

#[derive(Module, Debug)]
pub struct SelfAttention {
    pub query: Linear,
    pub key: Linear,
    pub value: Linear,
}

impl SelfAttention {
    pub fn new(device: &Device) -> Self {
        Self {
            query: LinearConfig::new(384, 384).init(device),
            key: LinearConfig::new(384, 384).init(device),
            value: LinearConfig::new(384, 384).init(device),
        }
    }

    pub fn forward(&self, x: Tensor<3>, mask: Tensor<4>) -> Tensor<3> {
        let [batch, sequence, _] = x.dims();
        let [mask_batch, _, _, _] = mask.dims();
        let query = kernels::linear(&self.query, x.clone()).reshape([batch, sequence, 12, 32]);
        let query = query.swap_dims(1, 2);
        let size = if batch == 1 { mask_batch } else { batch };
        let query = query.expand::<4, _>(Shape::new([size, 12, sequence, 32]));
        let key = kernels::linear(&self.key, x.clone()).reshape([batch, sequence, 12, 32]);
        let key = key.swap_dims(1, 2);
        let key = key.expand::<4, _>(Shape::new([size, 12, sequence, 32]));
        let value = kernels::linear(&self.value, x).reshape([batch, sequence, 12, 32]);
        let value = value.swap_dims(1, 2);
        let value = value.expand::<4, _>(Shape::new([size, 12, sequence, 32]));
        let x = kernels::attention(query, key, value, None, Some(mask), Default::default());
        x.swap_dims(1, 2).flatten::<3>(2, 3)
    }
}

#[derive(Module, Debug)]
pub struct Output {
    pub dense: Linear,
    pub layer_norm: LayerNorm,
}

impl Output {
    pub fn new(in_features: usize, device: &Device) -> Self {
        Self {
            dense: LinearConfig::new(in_features, 384).init(device),
            layer_norm: LayerNormConfig::new(384).with_epsilon(1e-12).init(device),
        }
    }

    pub fn forward(&self, x: Tensor<3>, residual: Tensor<3>) -> Tensor<3> {
        self.layer_norm.forward(kernels::linear(&self.dense, x) + residual)
    }
}

#[derive(Module, Debug)]
pub struct Attention {
    pub self_: SelfAttention,
    pub output: Output,
}

impl Attention {
    pub fn new(device: &Device) -> Self {
        Self { self_: SelfAttention::new(device), output: Output::new(384, device) }
    }

    pub fn forward(&self, x: Tensor<3>, mask: Tensor<4>) -> Tensor<3> {
        self.output.forward(self.self_.forward(x.clone(), mask), x)
    }
}

#[derive(Module, Debug)]
pub struct Intermediate {
    pub dense: Linear,
}

impl Intermediate {
    pub fn new(device: &Device) -> Self {
        Self { dense: LinearConfig::new(384, 1536).init(device) }
    }

    pub fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        kernels::gelu(kernels::linear(&self.dense, x))
    }
}

#[derive(Module, Debug)]
pub struct Layer {
    pub attention: Attention,
    pub intermediate: Intermediate,
    pub output: Output,
}

impl Layer {
    pub fn new(device: &Device) -> Self {
        Self {
            attention: Attention::new(device),
            intermediate: Intermediate::new(device),
            output: Output::new(1536, device),
        }
    }

    pub fn forward(&self, x: Tensor<3>, mask: Tensor<4>) -> Tensor<3> {
        let x = self.attention.forward(x, mask);
        self.output.forward(self.intermediate.forward(x.clone()), x)
    }
}

#[derive(Module, Debug)]
pub struct Encoder {
    pub layer: Vec<Layer>,
}

impl Encoder {
    pub fn new(device: &Device) -> Self {
        Self { layer: (0..6).map(|_| Layer::new(device)).collect() }
    }

    pub fn forward(&self, mut x: Tensor<3>, mask: Tensor<4>) -> Tensor<3> {
        for layer in &self.layer {
            x = layer.forward(x, mask.clone());
        }
        x
    }
}

#[derive(Module, Debug)]
pub struct Model {
    pub embeddings: Embeddings,
    pub encoder: Encoder,
}

impl Model {
    /// Builds the model with untrained weights.
    pub fn new(device: &Device) -> Self {
        Self { embeddings: Embeddings::new(device), encoder: Encoder::new(device) }
    }

    /// Runs the model.
    ///
    /// Inputs:
    /// - input_ids, attention_mask, token_type_ids: `int64 [batch_size, sequence_length]`
    ///
    /// Outputs:
    /// - last_hidden_state: `float32 [batch_size, sequence_length, 384]`
    pub fn forward(
        &self,
        input_ids: Tensor<2, Int>,
        attention_mask: Tensor<2, Int>,
        token_type_ids: Tensor<2, Int>,
    ) -> Tensor<3> {
        let [batch, sequence] = attention_mask.dims();
        let x = reshape_exactly(attention_mask, [batch, 1, 1, sequence]).cast(FloatDType::F32);
        let mask = (-x + 1.0) * f64::from(f32::MIN);
        self.encoder.forward(self.embeddings.forward(input_ids, token_type_ids), mask)
    }
}

impl Model {
    /// Loads the weights from a burnpack file, such as `model.bpk`. Panics if that fails.
    #[cfg(feature = "std")]
    pub fn from_file(path: impl AsRef<std::path::Path>, device: &Device) -> Self {
        Self::try_from_file(path, device).expect("the weights can't be loaded")
    }

    /// Like `from_file`. The error names each tensor that is missing or has another shape.
    #[cfg(feature = "std")]
    pub fn try_from_file(
        path: impl AsRef<std::path::Path>,
        device: &Device,
    ) -> Result<Self, RecordError> {
        Self::try_from_record(ModuleRecord::load(path)?, device)
    }

    /// Loads the weights from the bytes of a burnpack file. Panics if that fails.
    pub fn from_bytes(bytes: Bytes, device: &Device) -> Self {
        Self::try_from_bytes(bytes, device).expect("the weights can't be loaded")
    }

    /// Like `from_bytes`. The error names each tensor that is missing or has another shape.
    pub fn try_from_bytes(bytes: Bytes, device: &Device) -> Result<Self, RecordError> {
        Self::try_from_record(ModuleRecord::from_bytes(bytes)?, device)
    }

    // Not generic, so that Burn's loader is compiled here once, and not with each caller.
    fn try_from_record(record: ModuleRecord, device: &Device) -> Result<Self, RecordError> {
        Self::new(device).try_load_record(record)
    }
}

#[cfg(feature = "std")]
impl Default for Model {
    fn default() -> Self {
        Self::from_file(WEIGHTS_FILE, &Device::default())
    }
}

impl Model {
    /// What the ONNX file calls the arguments of `forward`.
    pub const INPUT_NAMES: [&str; 3] = ["input_ids", "attention_mask", "token_type_ids"];
    /// What the ONNX file calls the results of `forward`.
    pub const OUTPUT_NAMES: [&str; 1] = ["last_hidden_state"];
}
