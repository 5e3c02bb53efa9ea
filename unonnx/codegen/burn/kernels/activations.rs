pub fn softmax<const D: usize>(cpu: Cpu, x: Tensor<D>) -> Tensor<D> {
    let length = x.dims()[D - 1];
    in_place(x, length, &|rows| {
        rows.chunks_mut(length).for_each(|row| softmax_row(cpu, row, f32::NAN));
    })
}

/// A row that is -∞ throughout is filled with `of_nothing`.
#[inline(never)]
fn softmax_row(cpu: Cpu, row: &mut [f32], of_nothing: f32) {
    cpu.run(Softmax { row, of_nothing });
}

struct Softmax<'a> {
    row: &'a mut [f32],
    of_nothing: f32,
}

impl WithSimd for Softmax<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        // Whether this sees a NaN makes no difference, since the sum will.
        let (vectors, rest) = S::as_simd_f32s(self.row);
        let mut most = simd.splat_f32s(f32::MIN);
        for vector in vectors {
            most = simd.max_f32s(most, *vector);
        }
        let most = rest.iter().fold(simd.reduce_max_f32s(most), |most, x| most.max(*x));
        for x in self.row.iter_mut() {
            *x = exp(*x - most);
        }

        let (vectors, rest) = S::as_mut_simd_f32s(self.row);
        let mut sum = simd.partial_load_f32s(rest);
        for vector in vectors.iter() {
            sum = simd.add_f32s(sum, *vector);
        }
        let sum = simd.reduce_sum_f32s(sum);
        let factor = simd.splat_f32s(if sum == 0.0 { self.of_nothing } else { 1.0 / sum });
        for vector in vectors {
            *vector = simd.mul_f32s(*vector, factor);
        }
        simd.partial_store_f32s(rest, simd.mul_f32s(simd.partial_load_f32s(rest), factor));
    }
}

pub fn gelu<const D: usize>(cpu: Cpu, x: Tensor<D>) -> Tensor<D> {
    in_place(x, 1, &|part| gate(cpu, part, normal_cdf))
}

pub fn gelu_approximate<const D: usize>(cpu: Cpu, x: Tensor<D>) -> Tensor<D> {
    in_place(x, 1, &|part| gate(cpu, part, tanh_cdf))
}

pub fn silu<const D: usize>(cpu: Cpu, x: Tensor<D>) -> Tensor<D> {
    in_place(x, 1, &|part| gate(cpu, part, logistic))
}

/// Lets `change` at parts of a tensor that `Cpu::of` has accepted. A part is whole rows of `length`.
fn in_place<const D: usize>(
    x: Tensor<D>,
    length: usize,
    change: &(dyn Fn(&mut [f32]) + Sync),
) -> Tensor<D> {
    let mut storage = in_order(&x).expect("the tensor was accepted");
    drop(x); // Elements that another tensor shares would be copied.
    let elements = storage.storage_mut();
    let cost = 32 * elements.len();
    share(elements.chunks_mut(CHUNK.next_multiple_of(length)), cost, change);
    Tensor::from_primitive::<Flex>(storage)
}

/// Multiplies each element by a function of it.
#[inline(never)]
fn gate(cpu: Cpu, elements: &mut [f32], function: impl Fn(f32) -> f32) {
    vectorized(
        cpu,
        #[inline(always)]
        || {
            for x in elements {
                *x *= function(*x);
            }
        },
    );
}

/// `(1 + erf(x / √2)) / 2`. The tail is the bell curve times a polynomial, which is fitted to a
/// relative error of 1.3e-7.
#[inline(always)]
fn normal_cdf(x: f32) -> f32 {
    const FIT: [f32; 8] = [
        0.0360359,
        -0.1587119,
        0.20896155,
        -0.056093007,
        0.12984186,
        0.099523544,
        0.12081681,
        0.11962517,
    ];
    let t = 1.0 / x.abs().mul_add(0.3, 1.0);
    let tail = exp(-0.5 * x * x) * t * polynomial(FIT, t);
    if x > 0.0 { 1.0 - tail } else { tail }
}

/// `(1 + tanh(√(2/π) (x + 0.044715 x³))) / 2`.
#[inline(always)]
fn tanh_cdf(x: f32) -> f32 {
    use std::f32::consts::{FRAC_2_SQRT_PI, SQRT_2};
    logistic(SQRT_2 * FRAC_2_SQRT_PI * x * (x * x).mul_add(0.044715, 1.0))
}

#[inline(always)]
fn logistic(x: f32) -> f32 {
    let small = exp(-x.abs());
    (if x > 0.0 { 1.0 } else { small }) / (1.0 + small)
}

/// `x.exp()` for `x <= 0`, in a form that the compiler vectorises. Subnormal results are 0.
#[inline(always)]
fn exp(x: f32) -> f32 {
    const TAYLOR: [f32; 8] =
        [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    /// Adding this rounds to an integer, and leaves that in the lowest bits, biased as an exponent.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    /// What `LN_2` lacks of ln 2.
    const LN_2_REST: f32 = (std::f64::consts::LN_2 - std::f32::consts::LN_2 as f64) as f32;
    // At -88 the power of two below is 0. A NaN passes.
    let x = if x < -87.0 { -88.0 } else { x };
    // x = n ln 2 + rest, so the result is 2ⁿ exp(rest).
    let rounded = x.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let n = rounded - ROUNDER;
    let rest = n.mul_add(-LN_2_REST, n.mul_add(-std::f32::consts::LN_2, x));
    f32::from_bits(rounded.to_bits() << 23) * polynomial(TAYLOR, rest)
}

/// The highest power comes first.
#[inline(always)]
fn polynomial(coefficients: [f32; 8], x: f32) -> f32 {
    let mut sum = coefficients[0];
    for coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, *coefficient);
    }
    sum
}
