use std::cell::Cell;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use burn::backend::Flex;
use burn::backend::tensor::FloatTensor;
use burn::module::Param;
use burn::nn::conv::{Conv1d, Conv2d};
use burn::nn::pool::MaxPool2d;
use burn::nn::{Linear, PaddingConfig1d, PaddingConfig2d};
use burn::tensor::ops::AttentionModuleOptions;
use burn::tensor::{Bool, DType, Int, Tensor, TensorData};
use pulp::{Arch, Simd, WithSimd, bytemuck};

include!("running.rs");

include!("tensors.rs");

include!("products.rs");

include!("linear.rs");

include!("quantized.rs");

include!("windows.rs");

include!("attention.rs");

include!("activations.rs");
