/// The bytes of 8-bit integers, in row-major order.
fn bytes_of<const D: usize>(x: &Tensor<D, Int>) -> Option<Storage> {
    let storage = x.clone().try_into_primitive::<Flex>().ok()?;
    matches!(storage.dtype(), DType::U8 | DType::I8).then(|| storage.to_contiguous())
}

/// Bytes are unpacked so many at a time: first the lowest code of each, then the next, and so on.
const GROUP: usize = 16;

/// A matrix of packed codes, with a scale and a zero point for each block of a row.
struct Blocks<'a> {
    codes: &'a [u8],
    scales: &'a [f32],
    zero_points: Option<&'a [u8]>,
    bits: usize,
    /// The blocks in a row.
    count: usize,
    /// The bytes in a block.
    bytes: usize,
}

impl Blocks<'_> {
    /// Gives `take` each vector of a row's weights with its position, in the order of `GROUP`.
    #[inline(always)]
    fn unpack<S: Simd>(&self, simd: S, row: usize, take: impl FnMut(usize, S::f32s)) {
        match self.bits {
            2 => self.unpack_codes::<S, 4>(simd, row, take),
            4 => self.unpack_codes::<S, 2>(simd, row, take),
            _ => self.unpack_codes::<S, 1>(simd, row, take),
        }
    }

    #[inline(always)]
    fn unpack_codes<S: Simd, const IN_A_BYTE: usize>(
        &self,
        simd: S,
        row: usize,
        mut take: impl FnMut(usize, S::f32s),
    ) {
        let (bits, count, bytes) = (8 / IN_A_BYTE, self.count, self.bytes);
        let (mask, vectors) = ((1 << bits) - 1, GROUP / S::F32_LANES);
        let zero_points = self.zero_points.map(|all| &all[row * count.div_ceil(IN_A_BYTE)..]);
        let groups = self.codes[row * count * bytes..][..count * bytes].as_chunks::<GROUP>().0;
        let (scales, shift) = (&self.scales[row * count..], (bytes / GROUP).ilog2());
        for (number, group) in groups.iter().enumerate() {
            prefetch::<true>(group.as_ptr().cast::<f32>().wrapping_add(32 * LINE));
            let block = number >> shift;
            let zero = zero_points.map_or(1 << (bits - 1), |packed| {
                u32::from(packed[block / IN_A_BYTE] >> (block % IN_A_BYTE * bits)) & mask
            });
            let (scale, zero) = (simd.splat_f32s(scales[block]), simd.splat_u32s(zero));
            let mut words = [0; GROUP];
            for lane in 0..GROUP {
                words[lane] = u32::from(group[lane]);
            }
            for at in 0..IN_A_BYTE {
                // In a float of this size, the code's own bits count ones.
                let size = simd.splat_u32s(((1 << (23 - at * bits)) as f32).to_bits());
                let place = simd.splat_u32s((at * bits) as u32);
                let zero = simd.or_u32s(simd.wrapping_dyn_shl_u32s(zero, place), size);
                for (part, &word) in S::as_simd_u32s(&words).0.iter().enumerate() {
                    let code = simd.and_u32s(word, simd.splat_u32s(mask << (at * bits)));
                    let code = simd.transmute_f32s_u32s(simd.or_u32s(code, size));
                    let steps = simd.sub_f32s(code, simd.transmute_f32s_u32s(zero));
                    take((number * IN_A_BYTE + at) * vectors + part, simd.mul_f32s(steps, scale));
                }
            }
        }
    }
}

/// Writes the rows from `top` on as floats.
struct Unpacking<'a> {
    weight: &'a Blocks<'a>,
    top: usize,
    rows: std::slice::ChunksMut<'a, f32>,
}

impl WithSimd for Unpacking<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        for (row, floats) in (self.top..).zip(self.rows) {
            let (vectors, _) = S::as_mut_simd_f32s(floats);
            self.weight.unpack(
                simd,
                row,
                #[inline(always)]
                |at, weights| vectors[at] = weights,
            );
        }
    }
}

/// The products of one input with the rows from `top` on, which are never stored as floats.
struct Weighing<'a> {
    weight: &'a Blocks<'a>,
    top: usize,
    input: &'a [f32],
    sums: &'a mut [f32],
}

impl WithSimd for Weighing<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (input, _) = S::as_simd_f32s(self.input);
        for (row, sum) in (self.top..).zip(self.sums) {
            // Each of the sums can wait for its last step while the other takes one.
            let [mut a, mut b] = [simd.splat_f32s(0.0); 2];
            self.weight.unpack(
                simd,
                row,
                #[inline(always)]
                |at, weights| (a, b) = (b, simd.mul_add_f32s(weights, input[at], a)),
            );
            *sum = simd.reduce_sum_f32s(simd.add_f32s(a, b));
        }
    }
}

pub fn block_matmul<const D: usize>(
    cpu: Cpu,
    x: &Tensor<D>,
    weight: &Tensor<3, Int>,
    scale: &Tensor<2>,
    zero_point: &Option<Tensor<2, Int>>,
    bits: usize,
) -> Option<Tensor<D>> {
    let (mut shape, [outputs, count, bytes]) = (x.dims(), weight.dims());
    let depth = std::mem::replace(&mut shape[D - 1], outputs);
    if bytes < GROUP || !bytes.is_power_of_two() || depth * bits != count * bytes * 8 {
        return None;
    }
    let (x, codes, scales) = (in_order(x)?, bytes_of(weight)?, in_order(scale)?);
    let zero_points = if let Some(packed) = zero_point { Some(bytes_of(packed)?) } else { None };
    let zero_points = zero_points.as_ref().map(Storage::bytes);
    let blocks =
        Blocks { codes: codes.bytes(), scales: scales.storage(), zero_points, bits, count, bytes };
    Some(tensor_of(times_blocks(cpu, x.storage(), depth, &blocks), shape))
}

fn times_blocks(cpu: Cpu, x: &[f32], depth: usize, weight: &Blocks) -> Vec<f32> {
    /// The rows of the weight in one job.
    const BAND: usize = 64;
    /// With so few inputs, it is quicker to unpack the weights for each than to store them.
    const FEW: usize = 5;
    let (height, outputs) = (x.len() / depth, weight.scales.len() / weight.count);
    let in_a_byte = 8 / weight.bits;

    // The inputs, in the order of the unpacked codes. Many of them are stored as columns.
    let mut inputs = Vec::with_capacity(x.len());
    for group in x.chunks(in_a_byte * GROUP) {
        for at in 0..in_a_byte {
            inputs.extend((0..GROUP).map(|byte| group[byte * in_a_byte + at]));
        }
    }
    let inputs = if height > FEW { transposed(&inputs, height) } else { inputs };

    let mut y = vec![0.0; height * outputs];
    let mut bands: Vec<Vec<&mut [f32]>> = (0..outputs.div_ceil(BAND)).map(|_| Vec::new()).collect();
    for row in y.chunks_mut(outputs) {
        bands.iter_mut().zip(row.chunks_mut(BAND)).for_each(|(band, part)| band.push(part));
    }
    share(bands.into_iter().enumerate(), outputs * depth * (8 + height), |(band, parts)| {
        let (top, count) = (band * BAND, parts[0].len());
        if height <= FEW {
            for (input, sums) in inputs.chunks(depth).zip(parts) {
                cpu.run(Weighing { weight, top, input, sums });
            }
            return;
        }
        let (mut unpacked, mut columns) = (vec![0.0; count * depth], vec![0.0; count * height]);
        cpu.run(Unpacking { weight, top, rows: unpacked.chunks_mut(depth) });
        let left = Matrix { elements: &unpacked, stride: depth };
        let right = &Matrix { elements: &inputs, stride: height };
        let sums = columns.chunks_mut(height).collect();
        multiply_here(cpu, Product { left, right, depth, columns: 0..height, sums });
        for (part, sums) in parts.into_iter().zip(transposed(&columns, count).chunks(count)) {
            part.copy_from_slice(sums);
        }
    });
    y
}

fn transposed(elements: &[f32], height: usize) -> Vec<f32> {
    let (width, mut result) = (elements.len() / height, vec![0.0; elements.len()]);
    // A strip of rows fills whole lines of the cache.
    for (top, strip) in (0..).step_by(LINE).zip(elements.chunks(LINE * width)) {
        for (column, target) in result.chunks_mut(height).enumerate() {
            for (target, row) in target[top..].iter_mut().zip(strip.chunks(width)) {
                *target = row[column];
            }
        }
    }
    result
}

/// A matrix of 8-bit codes, whose rows are read as their distances from the zero points.
struct Codes<'a> {
    cpu: Cpu,
    bytes: &'a [u8],
    /// The bit to flip so that a code is unsigned.
    sign: u8,
    zero_points: Vec<f32>,
}

impl Rows for Codes<'_> {
    fn row<'a>(&'a self, at: usize, columns: Range<usize>, spare: &'a mut [f32]) -> &'a [f32] {
        let bytes = &self.bytes[at * self.zero_points.len()..][columns.clone()];
        vectorized(
            self.cpu,
            #[inline(always)]
            || {
                for ((x, byte), zero) in spare.iter_mut().zip(bytes).zip(&self.zero_points[columns])
                {
                    *x = f32::from(byte ^ self.sign) - zero;
                }
            },
        );
        &spare[..bytes.len()]
    }
}

pub fn int8_matmul<const D: usize>(
    cpu: Cpu,
    x: &Tensor<D>,
    weight: &Tensor<2, Int>,
    scale: &Tensor<1>,
    zero_point: &Option<Tensor<1, Int>>,
) -> Option<Tensor<D>> {
    let (mut shape, [depth, width]) = (x.dims(), weight.dims());
    if std::mem::replace(&mut shape[D - 1], width) != depth {
        return None;
    }
    let (x, codes, scales) = (in_order(x)?, bytes_of(weight)?, in_order(scale)?);
    let sign = if codes.dtype() == DType::I8 { 128 } else { 0 };
    let zeros =
        if let Some(zeros) = zero_point { bytes_of(zeros)?.bytes().to_vec() } else { vec![0] };
    let zero_points = zeros.iter().cycle().take(width).map(|zero| f32::from(zero ^ sign)).collect();
    let right = &Codes { cpu, bytes: codes.bytes(), sign, zero_points };

    let (steps, step) = rounded_to_steps(cpu, x.storage())?;
    let mut y = vec![0.0; steps.len() / depth * width];
    let (left, sums) = (Matrix { elements: &steps, stride: depth }, y.chunks_mut(width).collect());
    multiply(cpu, vec![Product { left, right, depth, columns: 0..width, sums }]);
    let scales: Vec<_> = scales.storage::<f32>().iter().cycle().take(width).collect();
    for row in y.chunks_mut(width) {
        row.iter_mut().zip(&scales).for_each(|(sum, scale)| *sum *= step * *scale);
    }
    Some(tensor_of(y, shape))
}

/// Each element as a multiple of a step, of which 255 span the elements and zero, and that step.
/// None if an element is not finite.
fn rounded_to_steps(cpu: Cpu, x: &[f32]) -> Option<(Vec<f32>, f32)> {
    let (mut steps, mut step) = (x.to_vec(), f32::NAN);
    vectorized(
        cpu,
        #[inline(always)]
        || {
            // The bits of floats of one sign are ordered as their sizes are, with NaN last.
            let (mut low, mut high) = ((-0.0_f32).to_bits(), 0);
            for x in x {
                (low, high) = (low.max(x.to_bits()), high.max(x.to_bits().cast_signed()));
            }
            let (low, high) = (f32::from_bits(low), f32::from_bits(high.cast_unsigned()));
            let size = if high == low { 1.0 } else { (high - low) / 255.0 };
            let zero = (-low / size).round_ties_even().clamp(0.0, 255.0);
            for x in steps.iter_mut() {
                *x = (*x / size).round_ties_even().max(-zero).min(255.0 - zero);
            }
            step = size;
        },
    );
    step.is_normal().then_some((steps, step))
}
