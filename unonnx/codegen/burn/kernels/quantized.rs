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
    /// Writes a row as floats, in the order that `GROUP` describes.
    #[inline(never)]
    fn unpack(&self, cpu: Cpu, row: usize, floats: &mut [f32]) {
        vectorized(
            cpu,
            #[inline(always)]
            || match self.bits {
                2 => self.unpack_codes::<4>(row, floats),
                4 => self.unpack_codes::<2>(row, floats),
                _ => self.unpack_codes::<1>(row, floats),
            },
        );
    }

    #[inline(always)]
    fn unpack_codes<const IN_A_BYTE: usize>(&self, row: usize, floats: &mut [f32]) {
        let (bits, count, bytes) = (8 / IN_A_BYTE, self.count, self.bytes);
        let code =
            |byte: u8, at: usize| (i32::from(byte) >> (at * bits) & ((1 << bits) - 1)) as f32;
        let zero_points = self.zero_points.map(|all| &all[row * count.div_ceil(IN_A_BYTE)..]);
        let mut groups = self.codes[row * count * bytes..].as_chunks::<GROUP>().0.iter();
        let mut targets =
            floats.as_chunks_mut::<GROUP>().0.as_chunks_mut::<IN_A_BYTE>().0.iter_mut();
        for (block, &scale) in self.scales[row * count..][..count].iter().enumerate() {
            let zero = match zero_points {
                Some(packed) => code(packed[block / IN_A_BYTE], block % IN_A_BYTE),
                None => (1 << (bits - 1)) as f32,
            };
            for _ in 0..bytes / GROUP {
                let (Some(&group), Some(target)) = (groups.next(), targets.next()) else { return };
                for (at, floats) in target.iter_mut().enumerate() {
                    for lane in 0..GROUP {
                        floats[lane] = (code(group[lane], at) - zero) * scale;
                    }
                }
            }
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
    if !bytes.is_multiple_of(GROUP) || depth * bits != count * bytes * 8 {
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
    /// With so few inputs, each row of the weight is used up as soon as it is unpacked.
    const FEW: usize = 15;
    let (height, outputs) = (x.len() / depth, weight.scales.len() / weight.count);
    let (in_a_byte, is_low) = (8 / weight.bits, height <= FEW);

    // The inputs, in the order of the unpacked codes. Many of them are stored as columns.
    let mut inputs = vec![0.0; x.len()];
    for at in 0..depth {
        let (byte, code) = (at / in_a_byte, at % in_a_byte);
        let place = (byte / GROUP * in_a_byte + code) * GROUP + byte % GROUP;
        for row in 0..height {
            let place = if is_low { row * depth + place } else { place * height + row };
            inputs[place] = x[row * depth + at];
        }
    }

    let mut columns = vec![0.0; outputs * height];
    let cost = outputs * depth * (8 + height);
    share(columns.chunks_mut(BAND * height).enumerate(), cost, |(band, columns)| {
        let mut unpacked = vec![0.0; depth * if is_low { 1 } else { BAND }];
        if is_low {
            for (at, sums) in columns.chunks_mut(height).enumerate() {
                weight.unpack(cpu, band * BAND + at, &mut unpacked);
                for (sum, input) in sums.iter_mut().zip(inputs.chunks(depth)) {
                    cpu.run(Dot { left: &unpacked, right: input, sum });
                }
            }
            return;
        }
        let sums: Vec<_> = columns.chunks_mut(height).collect();
        for (at, row) in unpacked.chunks_mut(depth).take(sums.len()).enumerate() {
            weight.unpack(cpu, band * BAND + at, row);
        }
        let left = Matrix { elements: &unpacked, stride: depth };
        let right = &Matrix { elements: &inputs, stride: height };
        multiply_here(cpu, Product { left, right, depth, columns: 0..height, sums });
    });

    let mut y = Vec::with_capacity(columns.len());
    for row in 0..height {
        y.extend(columns[row..].iter().step_by(height));
    }
    y
}

/// The dot product of two rows of whole groups.
struct Dot<'a> {
    left: &'a [f32],
    right: &'a [f32],
    sum: &'a mut f32,
}

impl WithSimd for Dot<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        // Each of the sums can wait for its last step while the others take theirs.
        let [mut a, mut b, mut c, mut d] = [simd.splat_f32s(0.0); 4];
        for (left, right) in S::as_simd_f32s(self.left).0.iter().zip(S::as_simd_f32s(self.right).0)
        {
            (a, b, c, d) = (b, c, d, simd.mul_add_f32s(*left, *right, a));
        }
        *self.sum = simd.reduce_sum_f32s(simd.add_f32s(simd.add_f32s(a, b), simd.add_f32s(c, d)));
    }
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
