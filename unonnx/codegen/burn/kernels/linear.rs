pub fn linear<const D: usize>(cpu: Cpu, layer: &Linear, x: &Tensor<D>) -> Option<Tensor<D>> {
    let (mut shape, [depth, width]) = (x.dims(), layer.weight.dims());
    let height: usize = shape[..D - 1].iter().product();
    // On one thread, flex is as fast for a single row.
    if shape[D - 1] != depth || (height == 1 && 16 * depth * width < 2 * WORTH_A_THREAD) {
        return None;
    }
    let (x, weight) = (in_order(x)?, in_order(&layer.weight.val())?);
    let mut y = bias_of(&layer.bias, width)?.repeat(height);
    if height == 1 {
        add_weighted_rows(cpu, x.storage(), weight.storage(), &mut y);
    } else {
        let left = Matrix { elements: x.storage(), stride: depth };
        let right = &Matrix { elements: weight.storage(), stride: width };
        let sums = y.chunks_mut(width).collect();
        multiply(cpu, vec![Product { left, right, depth, columns: 0..width, sums }]);
    }
    shape[D - 1] = width;
    Some(tensor_of(y, shape))
}

/// `y += x × weight` for a single row. Copying the weight wouldn't pay, so it is read in its order.
fn add_weighted_rows(cpu: Cpu, x: &[f32], weight: &[f32], y: &mut [f32]) {
    /// The rows of the weight in one job, which has sums of its own.
    const BAND: usize = 64;
    let width = y.len();
    let mut sums = vec![0.0; x.len().div_ceil(BAND) * width];
    let jobs = x.chunks(BAND).zip(weight.chunks(BAND * width)).zip(sums.chunks_mut(width));
    share(jobs, 16 * weight.len(), |((x, rows), sums)| {
        vectorized(
            cpu,
            #[inline(always)]
            || {
                for (x, row) in x.iter().zip(rows.chunks(width)) {
                    for (sum, weight) in sums.iter_mut().zip(row) {
                        *sum = x.mul_add(*weight, *sum);
                    }
                }
            },
        );
    });
    for sums in sums.chunks(width) {
        y.iter_mut().zip(sums).for_each(|(y, sum)| *y += sum);
    }
}
