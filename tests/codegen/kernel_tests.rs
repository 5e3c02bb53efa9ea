// The kernels against Burn's own operators, with each instruction set that this machine has.

use burn::module::{Initializer, Param};
use burn::nn::conv::{Conv1dConfig, Conv2dConfig};
use burn::nn::pool::MaxPool2dConfig;
use burn::nn::{LinearConfig, PaddingConfig1d, PaddingConfig2d};
use burn::tensor::ops::AttentionModuleOptions;
use burn::tensor::{DType, Device, Int, Tensor, TensorData, activation, module, s};
use pulp::Arch;

use super::cpu::{self, Cpu};

const SPECIAL: [f32; 3] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY];

fn cpus() -> Vec<Cpu> {
    #[cfg(target_arch = "x86_64")]
    let found = [pulp::x86::V4::try_new().map(Arch::V4), pulp::x86::V3::try_new().map(Arch::V3)];
    #[cfg(target_arch = "aarch64")]
    let found = [pulp::aarch64::Neon::try_new().map(Arch::Neon)];
    let cpus: Vec<_> = found.into_iter().flatten().map(Cpu).collect();
    assert!(!cpus.is_empty(), "this processor runs no kernel");
    cpus
}

/// Numbers that depend on the seed alone.
struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }

    fn of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn tensor<const D: usize>(&mut self, shape: [usize; D]) -> Tensor<D> {
        let elements = (0..shape.iter().product()).map(|_| self.below(2001) as f32 / 1e3 - 1.0);
        Tensor::from_data(TensorData::new(elements.collect(), shape), &Device::flex())
    }

    /// A tensor in one of the layouts that views have, and at times with a special value.
    fn input<const D: usize>(&mut self, shape: [usize; D]) -> Tensor<D> {
        let mut elements = values(self.tensor(shape));
        if self.below(3) == 0 {
            let at = self.below(elements.len());
            elements[at] = self.of(&SPECIAL);
        }
        let x = Tensor::<D>::from_data(TensorData::new(elements, shape), &Device::flex());
        let (axis, copy) =
            (self.below(D), |x: Tensor<D>| Tensor::from_data(x.into_data(), &Device::flex()));
        match self.below(5) {
            0 => copy(x.swap_dims(0, axis)).swap_dims(0, axis),
            1 => x.flip([axis as isize]),
            2 => Tensor::cat(vec![x.clone(), x.clone(), x], axis).narrow(axis, 1, shape[axis]),
            3 => x.narrow(axis, 0, 1).expand(shape),
            _ => x,
        }
    }

    fn bias(&mut self, length: usize) -> Option<Param<Tensor<1>>> {
        (self.below(3) > 0).then(|| Param::from_tensor(self.tensor([length])))
    }
}

fn values<const D: usize>(x: Tensor<D>) -> Vec<f32> {
    x.into_data().iter().collect()
}

#[track_caller]
fn assert_close<const D: usize>(
    found: Tensor<D>,
    expected: &Tensor<D>,
    tolerance: f32,
    case: &str,
) {
    assert_eq!(found.dims(), expected.dims(), "{case}");
    for (at, (a, b)) in values(found).into_iter().zip(values(expected.clone())).enumerate() {
        let is_near = b.is_finite() && (a - b).abs() <= tolerance * b.abs().max(1.0);
        assert!(a == b || (a.is_nan() && b.is_nan()) || is_near, "{case}: {a} for {b} at {at}");
    }
}

#[test]
fn linear() {
    let mut dice = Dice(1);
    let mut sizes = vec![[3, 50, 300, 500], [1, 700, 270, 40], [1, 2, 600, 700]];
    sizes.extend([[1, 1, 3, 50_001], [1, 1, 450, 500]]);
    for _ in 0..60 {
        let width = dice.of(&[1, 7, 16, 23, 24, 48, 49, 95, 384, 403]);
        sizes.push([dice.of(&[1, 2]), 2 + dice.below(17), dice.of(&[1, 5, 64, 256, 257]), width]);
    }
    for [batch, rows, depth, width] in sizes {
        let mut layer = LinearConfig::new(depth, width).init(&Device::flex());
        (layer.weight, layer.bias) =
            (Param::from_tensor(dice.input([depth, width])), dice.bias(width));
        let x = dice.input([batch, rows, depth]);
        let expected = layer.forward(x.clone());
        for cpu in cpus() {
            let case = format!("{cpu:?} {:?} to {width}", x.dims());
            assert_close(cpu::linear(cpu, &layer, &x).unwrap(), &expected, 3e-5, &case);
        }
    }
}

/// Random bytes as a tensor, and their values.
fn codes<const D: usize>(
    dice: &mut Dice,
    shape: [usize; D],
    dtype: DType,
) -> (Tensor<D, Int>, Vec<i32>) {
    let lowest = if dtype == DType::I8 { -128 } else { 0 };
    let all: Vec<_> =
        (0..shape.iter().product()).map(|_| lowest + dice.below(256) as i32).collect();
    (Tensor::from_data(TensorData::new(all.clone(), shape), (&Device::flex(), dtype)), all)
}

#[test]
fn block_matmul() {
    let mut dice = Dice(11);
    for _ in 0..40 {
        let [bits, bytes, count] = [[2, 4, 8], [16, 16, 32], [1, 3, 10]].map(|all| dice.of(&all));
        let (rows, outputs) = (dice.of(&[1, 2, 5, 6, 17, 50]), dice.of(&[1, 5, 64, 130]));
        let (in_a_byte, stride) = (8 / bits, usize::div_ceil(count * bits, 8));
        let (size, depth) = (bytes * in_a_byte, count * bytes * in_a_byte);
        let (weight, packed) = codes(&mut dice, [outputs, count, bytes], DType::U8);
        let (zero_point, zeros) = codes(&mut dice, [outputs, stride], DType::U8);
        let zero_point = dice.of(&[true, false]).then_some(zero_point);
        let scale = dice.tensor([outputs, count]) / (1 << bits);

        let code = |all: &[i32], at: usize| {
            all[at / in_a_byte] >> (at % in_a_byte * bits) & ((1 << bits) - 1)
        };
        let scales = values(scale.clone());
        let real = (0..outputs * depth).map(|at| {
            let own = code(&zeros[at / depth * stride..], at % depth / size);
            let zero = if zero_point.is_some() { own } else { 1 << (bits - 1) };
            (code(&packed, at) - zero) as f32 * scales[at / size]
        });
        let real =
            Tensor::from_data(TensorData::new(real.collect(), [outputs, depth]), &Device::flex());
        let x = dice.input([rows, depth]);
        let expected = x.clone().matmul(real.transpose());
        for cpu in cpus() {
            let y = cpu::block_matmul(cpu, &x, &weight, &scale, &zero_point, bits).unwrap();
            assert_close(y, &expected, 3e-5, &format!("{cpu:?} {bits} {rows} {:?}", weight.dims()));
        }
    }
}

#[test]
fn int8_matmul() {
    let mut dice = Dice(12);
    for _ in 0..40 {
        let [rows, depth, width] =
            [[1, 3, 20], [1, 17, 300], [1, 50, 200]].map(|all| dice.of(&all));
        let (dtype, channels) = (dice.of(&[DType::I8, DType::U8]), dice.of(&[1, width]));
        let (weight, _) = codes(&mut dice, [depth, width], dtype);
        let zero_point = dice.of(&[true, false]).then(|| codes(&mut dice, [channels], dtype).0);
        let scale = dice.tensor([channels]) / 100.0;
        let x =
            (dice.tensor([rows, depth]) + dice.of(&[0.0, 2.0, -2.0])) * dice.of(&[1.0, 1.0, 0.0]);

        let low = x.clone().min().into_scalar::<f32>().min(0.0);
        let span = x.clone().max().into_scalar::<f32>().max(0.0) - low;
        let step = if span == 0.0 { 1.0 } else { span / 255.0 };
        let zero = (-low / step).round_ties_even();
        let steps = ((x.clone() / x.full_like(step)).round() + zero).clamp(0.0, 255.0) - zero;
        let zeros = zero_point.clone().map_or(scale.zeros_like(), |zeros| zeros.float());
        let sums = steps.matmul(weight.clone().float() - zeros.unsqueeze());
        let expected = sums * (scale.clone() * step).unsqueeze();
        for cpu in cpus() {
            let y = cpu::int8_matmul(cpu, &x, &weight, &scale, &zero_point).unwrap();
            assert_close(y, &expected, 1e-6, &format!("{cpu:?} {dtype:?} {rows} {depth} {width}"));
            let x = x.clone().slice_fill(s![0..1, 0..1], dice.of(&SPECIAL));
            assert!(cpu::int8_matmul(cpu, &x, &weight, &scale, &zero_point).is_none());
        }
    }
}

#[test]
fn conv2d() {
    let (mut dice, mut taken) = (Dice(2), 0);
    for round in 0..150 {
        let (groups, is_large) = (dice.of(&[1, 1, 2, 5]), round % 50 == 0);
        let [depth, filters] = dice.of(&[[1, 1], [1, 1], [1, 3], [3, 1], [4, 9], [33, 17]]);
        let [kernel, stride, dilation] = [4, 3, 2].map(|most| [0; 2].map(|_| 1 + dice.below(most)));
        let [top, left, bottom, right] = [0; 4].map(|_| dice.of(&[0, 0, 1, 2, 5]));
        let mut layer = Conv2dConfig::new([groups * depth, groups * filters], kernel)
            .with_stride(stride)
            .with_dilation(dilation)
            .with_groups(groups)
            .with_padding(PaddingConfig2d::Explicit(top, left, bottom, right))
            .init(&Device::flex());
        layer.weight = Param::from_tensor(dice.tensor(layer.weight.dims()));
        layer.bias = dice.bias(groups * filters);
        let least = |i: usize, padding| ((kernel[i] - 1) * dilation[i]).saturating_sub(padding) + 1;
        let [height, width] = [least(0, top + bottom), least(1, left + right)]
            .map(|least| least + if is_large { 70 } else { dice.below(14) });
        let x = dice.input([1 + round % 2, groups * depth, height, width]);
        let expected = layer.forward(x.clone());
        for cpu in cpus() {
            if let Some(y) = cpu::conv2d(cpu, &layer, &x) {
                assert_close(y, &expected, 3e-5, &format!("{cpu:?} {layer} {:?}", x.dims()));
                taken += 1;
            }
        }
    }
    assert!(taken > 130 * cpus().len(), "{taken}");
}

#[test]
fn convolutions_on_several_threads() {
    let mut dice = Dice(3);
    for (channels, groups, kernel, side) in [(32, 1, 3, 30), (256, 1, 1, 9), (40, 40, 3, 50)] {
        let layer = Conv2dConfig::new([channels; 2], [kernel; 2])
            .with_groups(groups)
            .with_initializer(Initializer::Uniform { min: -0.1, max: 0.1 })
            .init(&Device::flex());
        let x = dice.tensor([1, channels, side, side]);
        let expected = layer.forward(x.clone());
        for cpu in cpus() {
            assert_close(
                cpu::conv2d(cpu, &layer, &x).unwrap(),
                &expected,
                1e-5,
                &layer.to_string(),
            );
        }
    }
}

#[test]
fn conv1d() {
    let mut dice = Dice(4);
    for _ in 0..40 {
        let (groups, [depth, filters]) = (dice.of(&[1, 3]), dice.of(&[[1, 1], [2, 5], [30, 9]]));
        let mut layer = Conv1dConfig::new(groups * depth, groups * filters, 1 + dice.below(9))
            .with_stride(1 + dice.below(4))
            .with_dilation(1 + dice.below(3))
            .with_groups(groups)
            .with_padding(PaddingConfig1d::Explicit(dice.below(4), dice.below(4)))
            .init(&Device::flex());
        layer.weight = Param::from_tensor(dice.tensor(layer.weight.dims()));
        layer.bias = dice.bias(groups * filters);
        let length = 40 + dice.below(200);
        let x = dice.input([2, groups * depth, length]);
        let expected = layer.forward(x.clone());
        for cpu in cpus() {
            assert_close(
                cpu::conv1d(cpu, &layer, &x).unwrap(),
                &expected,
                3e-5,
                &layer.to_string(),
            );
        }
    }
}

#[test]
fn max_pool2d() {
    let mut dice = Dice(5);
    for _ in 0..150 {
        let [kernel, stride, dilation] = [4, 4, 2].map(|most| [0; 2].map(|_| 1 + dice.below(most)));
        let [rows, columns] = kernel.map(|size| dice.below(size / 2 + 1));
        let layer = MaxPool2dConfig::new(kernel)
            .with_strides(stride)
            .with_dilation(dilation)
            .with_padding(PaddingConfig2d::Explicit(rows, columns, rows, columns))
            .with_ceil_mode(dice.of(&[false, true]))
            .init();
        let [height, width] = [0, 1].map(|i| (kernel[i] - 1) * dilation[i] + 1 + dice.below(15));
        let x = dice.input([2, 3, height, width]);
        let expected = layer.forward(x.clone());
        for cpu in cpus() {
            let case = format!("{cpu:?} {layer} {:?}", x.dims());
            assert_close(cpu::max_pool2d(cpu, &layer, &x).unwrap(), &expected, 0.0, &case);
        }
    }
}

#[test]
fn attention() {
    let mut dice = Dice(6);
    for _ in 0..40 {
        let [batch, heads, queries] = [dice.of(&[1, 2]), dice.of(&[1, 3]), dice.of(&[8, 9, 101])];
        let [keys, depth, width] = [[1, 17, 270], [1, 8, 15], [1, 15, 64]].map(|all| dice.of(&all));
        let query = dice.tensor([batch, queries, heads, depth]).swap_dims(1, 2) * 3.0;
        let key = dice.tensor([batch, keys + 1, heads, depth]).narrow(1, 1, keys).swap_dims(1, 2);
        let value = dice.input([batch, heads, keys, width]);
        let mut mask = || {
            let [b, h, q] = [batch, heads, queries].map(|size| dice.of(&[1, size]));
            // The first row is masked throughout.
            let mask = dice.tensor([b, h, q, keys]).slice_fill(s![0..1, 0..1, 0..1], 1.0);
            (dice.below(2) == 0).then_some(mask)
        };
        let hidden = mask().map(|mask| mask.greater_scalar(0.5));
        let bias =
            mask().map(|mask| mask.clone().mask_fill(mask.greater_scalar(0.5), f32::NEG_INFINITY));
        let options =
            AttentionModuleOptions { scale: dice.of(&[None, Some(-0.3)]), ..Default::default() };
        let [q, k, v] = [&query, &key, &value].map(Tensor::clone);
        let expected = module::attention(q, k, v, hidden.clone(), bias.clone(), options);
        for cpu in cpus() {
            let y = cpu::attention(cpu, [&query, &key, &value], &hidden, &bias, options).unwrap();
            assert_close(
                y,
                &expected,
                3e-6,
                &format!("{cpu:?} {:?} {:?}", query.dims(), value.dims()),
            );
        }
    }
}

#[test]
fn attention_under_a_causal_mask() {
    let x = Dice(8).tensor([1, 2, 200, 4]);
    let positions = Tensor::arange(0..200, &Device::flex()).reshape([1, 1, 1, 200]);
    let hidden = Some(positions.clone().greater(positions.transpose()));
    let [q, k, v] = [&x; 3].map(Tensor::clone);
    let expected = module::attention(q, k, v, hidden.clone(), None, Default::default());
    let late_nan = x.clone().slice_fill(s![.., .., 199..200, ..], f32::NAN);
    for cpu in cpus() {
        let attend = |v| cpu::attention(cpu, [&x, &x, v], &hidden, &None, Default::default());
        assert_close(attend(&x).unwrap(), &expected, 3e-6, &format!("{cpu:?}"));
        assert!(values(attend(&late_nan).unwrap()).into_iter().all(f32::is_nan));
    }
}

#[test]
fn attention_passes_a_nan_on() {
    let x = Dice(7).tensor([1, 1, 20, 4]);
    let query = x.clone().slice_fill(s![.., .., 3..4, 0..1], f32::NAN);
    for cpu in cpus() {
        let y = cpu::attention(cpu, [&query, &x, &x], &None, &None, Default::default()).unwrap();
        let is_nan = values(y).into_iter().map(f32::is_nan);
        assert!(is_nan.enumerate().all(|(at, is_nan)| is_nan == (at / 4 == 3)));
    }
}

#[test]
fn softmax() {
    let mut dice = Dice(8);
    for length in (1..40).chain([1000, 20_000]) {
        let x = (dice.input([5, length]) * dice.of(&[1.0, 30.0, 3e38]))
            .slice_fill(s![0..1], f32::NEG_INFINITY)
            .slice_fill(s![1..2], f32::MIN);
        let expected = activation::softmax(x.clone().cast(DType::F64), 1).cast(DType::F32);
        for cpu in cpus() {
            assert_close(
                cpu::softmax(cpu, x.clone()),
                &expected,
                3e-7,
                &format!("{cpu:?} {length}"),
            );
        }
    }
}

#[test]
fn activations() {
    type Kernel = fn(Cpu, Tensor<2>) -> Tensor<2>;
    type Plain = fn(Tensor<2>) -> Tensor<2>;
    let pairs: [(Kernel, Plain); 3] = [
        (cpu::gelu, activation::gelu),
        (cpu::gelu_approximate, activation::gelu_approximate),
        (cpu::silu, activation::silu),
    ];
    let mut points: Vec<f32> = (-40_000..40_000).map(|at| at as f32 / 2e3).collect();
    points.extend(SPECIAL.iter().chain(&[f32::MAX, f32::MIN, 1e-40, 1e19, -1e19, -88.0, -200.0]));
    let shape = [points.len() / 2, 2];
    let x = Tensor::<2>::from_data(TensorData::new(points, shape), &Device::flex());
    let before = x.to_data();
    for (at, (kernel, plain)) in pairs.into_iter().enumerate() {
        for x in [x.clone(), x.clone().transpose()] {
            let expected = plain(x.clone().cast(DType::F64)).cast(DType::F32);
            for cpu in cpus() {
                assert_close(kernel(cpu, x.clone()), &expected, 3e-7, &format!("{cpu:?} {at}"));
            }
        }
    }
    assert_eq!(x.to_data().as_bytes(), before.as_bytes(), "a shared tensor was changed");
}

#[test]
fn the_tail_of_gelu_is_right_in_relative_terms() {
    let x = Tensor::<1, Int>::arange(1..60, &Device::flex()).float() / -10.0;
    let expected = activation::gelu(x.clone().cast(DType::F64)).cast(DType::F32);
    for cpu in cpus() {
        assert_close(cpu::gelu(cpu, x.clone()) / expected.clone(), &x.ones_like(), 2e-6, "tail");
    }
}

#[test]
fn other_tensors_are_left_to_burn() {
    let (device, mut dice) = (Device::flex(), Dice(9));
    let layer = LinearConfig::new(3, 4).init(&device);
    assert_eq!(super::linear(&layer, Tensor::<3>::empty([0, 2, 3], &device)).dims(), [0, 2, 4]);
    assert_eq!(super::gelu(Tensor::<2>::empty([2, 0], &device)).dims(), [2, 0]);
    let conv = Conv2dConfig::new([1, 2], [3, 3]).with_padding(PaddingConfig2d::Same).init(&device);
    assert_eq!(super::conv2d(&conv, Tensor::empty([0, 1, 5, 5], &device)).dims(), [0, 2, 5, 5]);
    let image = dice.tensor([1, 1, 5, 5]);
    assert_close(super::conv2d(&conv, image.clone()), &conv.forward(image), 0.0, "same padding");

    let x = dice.tensor([2, 3]);
    assert!(Cpu::of(&x).is_some());
    assert_eq!(super::silu(x.clone().cast(DType::F64)).dtype(), DType::F64);
    assert_close(super::softmax(x.clone(), 0), &activation::softmax(x, 0), 0.0, "first axis");
}

#[test]
#[should_panic(expected = "conv2d")]
fn a_wrong_shape_gets_burns_message() {
    let layer = Conv2dConfig::new([2, 2], [1, 1]).init(&Device::flex());
    super::conv2d(&layer, Dice(10).tensor([2, 1, 4, 4]));
}
