// Faster versions of the Burn calls that this model spends its time in.
//
// They are for float32 on the flex back end, with AVX2, AVX-512 or NEON. Anywhere else, and under
// autodiff, each function leaves the work to Burn.

use burn::nn::Linear;
use burn::nn::conv::{Conv1d, Conv2d};
use burn::nn::pool::MaxPool2d;
use burn::tensor::ops::AttentionModuleOptions;
use burn::tensor::{Bool, FloatDType, Int, Tensor, activation, module};

pub fn linear<const D: usize>(layer: &Linear, x: Tensor<D>) -> Tensor<D> {
    #[cfg(feature = "kernels")]
    if let Some(y) = cpu::Cpu::of(&x).and_then(|cpu| cpu::linear(cpu, layer, &x)) {
        return y;
    }
    // Burn's layer can't take a batch of no matrices.
    let mut shape = x.dims();
    shape[D - 1] = layer.weight.dims()[1];
    let options = (&x.device(), x.dtype());
    if shape.contains(&0) { Tensor::empty(shape, options) } else { layer.forward(x) }
}

/// The product with packed codes `[outputs, blocks, bytes]`, or None if the caller must make it.
#[allow(unused_variables)]
pub fn block_matmul<const D: usize>(
    x: &Tensor<D>,
    weight: &Tensor<3, Int>,
    scale: &Tensor<2>,
    zero_point: &Option<Tensor<2, Int>>,
    bits: usize,
) -> Option<Tensor<D>> {
    let wide = x.clone().cast(FloatDType::F32);
    #[cfg(feature = "kernels")]
    if let Some(cpu) = cpu::Cpu::of(&wide) {
        let scale = scale.clone().cast(FloatDType::F32);
        let y = cpu::block_matmul(cpu, &wide, weight, &scale, zero_point, bits)?;
        return Some(y.cast(x.dtype()));
    }
    None
}

/// The product of `x`, rounded to 8 bits, and 8-bit codes, or None if the caller must make it.
#[allow(unused_variables)]
pub fn int8_matmul<const D: usize>(
    x: &Tensor<D>,
    weight: &Tensor<2, Int>,
    scale: &Tensor<1>,
    zero_point: &Option<Tensor<1, Int>>,
) -> Option<Tensor<D>> {
    #[cfg(feature = "kernels")]
    if let Some(cpu) = cpu::Cpu::of(x) {
        return cpu::int8_matmul(cpu, x, weight, scale, zero_point);
    }
    None
}

pub fn conv1d(layer: &Conv1d, x: Tensor<3>) -> Tensor<3> {
    #[cfg(feature = "kernels")]
    if let Some(y) = cpu::Cpu::of(&x).and_then(|cpu| cpu::conv1d(cpu, layer, &x)) {
        return y;
    }
    layer.forward(x)
}

pub fn conv2d(layer: &Conv2d, x: Tensor<4>) -> Tensor<4> {
    #[cfg(feature = "kernels")]
    if let Some(y) = cpu::Cpu::of(&x).and_then(|cpu| cpu::conv2d(cpu, layer, &x)) {
        return y;
    }
    layer.forward(x)
}

pub fn max_pool2d(layer: &MaxPool2d, x: Tensor<4>) -> Tensor<4> {
    #[cfg(feature = "kernels")]
    if let Some(y) = cpu::Cpu::of(&x).and_then(|cpu| cpu::max_pool2d(cpu, layer, &x)) {
        return y;
    }
    layer.forward(x)
}

/// `hidden` is true where a query must not see a key. `bias` is added to the scores.
pub fn attention(
    query: Tensor<4>,
    key: Tensor<4>,
    value: Tensor<4>,
    hidden: Option<Tensor<4, Bool>>,
    bias: Option<Tensor<4>>,
    options: AttentionModuleOptions,
) -> Tensor<4> {
    #[cfg(feature = "kernels")]
    if let Some(cpu) = cpu::Cpu::of(&query)
        && let Some(y) = cpu::attention(cpu, [&query, &key, &value], &hidden, &bias, options)
    {
        return y;
    }
    module::attention(query, key, value, hidden, bias, options)
}

pub fn softmax<const D: usize>(x: Tensor<D>, axis: usize) -> Tensor<D> {
    #[cfg(feature = "kernels")]
    if let Some(cpu) = cpu::Cpu::of(&x).filter(|_| axis == D - 1) {
        return cpu::softmax(cpu, x);
    }
    activation::softmax(x, axis)
}

pub fn gelu<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    #[cfg(feature = "kernels")]
    if let Some(cpu) = cpu::Cpu::of(&x) {
        return cpu::gelu(cpu, x);
    }
    activation::gelu(x)
}

pub fn gelu_approximate<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    #[cfg(feature = "kernels")]
    if let Some(cpu) = cpu::Cpu::of(&x) {
        return cpu::gelu_approximate(cpu, x);
    }
    activation::gelu_approximate(x)
}

pub fn silu<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    #[cfg(feature = "kernels")]
    if let Some(cpu) = cpu::Cpu::of(&x) {
        return cpu::silu(cpu, x);
    }
    activation::silu(x)
}

#[cfg(feature = "kernels")]
mod cpu {
    include!("cpu.rs");
}
