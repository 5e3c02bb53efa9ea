/// A tensor of `[batch, heads, rows, columns]`, of which only the rows have to be unbroken.
struct Heads(Storage);

impl Heads {
    fn new(storage: Storage) -> Self {
        let strides = storage.layout().strides();
        let is_readable = strides[3] == 1 && strides.iter().all(|&stride| stride >= 0);
        Self(if is_readable { storage } else { storage.to_contiguous() })
    }

    /// One head's matrix, from row `top` on. An axis of size 1 is repeated.
    fn matrix(&self, sample: usize, head: usize, top: usize) -> Matrix<'_> {
        let layout = self.0.layout();
        let stride =
            |i: usize| if layout.shape()[i] > 1 { layout.strides()[i] as usize } else { 0 };
        let start = layout.start_offset() + sample * stride(0) + head * stride(1) + top * stride(2);
        Matrix { elements: &self.0.storage()[start..], stride: stride(2) }
    }
}

/// The keys up to the last that any of these rows sees. Under a causal mask, that halves the work.
fn keys_in_sight(hidden: Matrix, rows: usize, keys: usize) -> usize {
    (0..rows).rev().fold(1, |seen, row| {
        let rest = &hidden.elements[row * hidden.stride..][seen..keys];
        seen + rest.iter().rposition(|&is_hidden| is_hidden == 0.0).map_or(0, |last| last + 1)
    })
}

pub fn attention(
    cpu: Cpu,
    [query, key, value]: [&Tensor<4>; 3],
    hidden: &Option<Tensor<4, Bool>>,
    bias: &Option<Tensor<4>>,
    options: AttentionModuleOptions,
) -> Option<Tensor<4>> {
    /// The queries whose scores are held at once.
    const BAND: usize = 96;
    let ([batch, heads, queries, depth], [.., keys, width]) = (query.dims(), value.dims());
    let fits = |[b, h, q, k]: [usize; 4]| {
        [1, batch].contains(&b) && [1, heads].contains(&h) && [1, queries].contains(&q) && k == keys
    };
    let is_plain = key.dims() == [batch, heads, keys, depth]
        && value.dims() == [batch, heads, keys, width]
        && hidden.as_ref().is_none_or(|hidden| fits(hidden.dims()))
        && bias.as_ref().is_none_or(|bias| fits(bias.dims()))
        && !options.is_causal
        && options.softcap.is_none();
    // Flex is faster for a few queries, where transposing the keys doesn't pay.
    if !is_plain || queries < 8 {
        return None;
    }
    let read = |x: &Tensor<4>| floats(x).map(Heads::new);
    let (query, key, value) = (read(query)?, read(&key.clone().transpose())?, read(value)?);
    let hidden = if let Some(x) = hidden { Some(read(&x.clone().float())?) } else { None };
    let bias = if let Some(x) = bias { Some(read(x)?) } else { None };
    let scale = options.scale.unwrap_or(1.0 / (depth as f64).sqrt()) as f32;
    // A weight of 0 would still pass on a value that isn't finite.
    let is_finite = || value.0.storage::<f32>().iter().fold(true, |all, x| all & x.is_finite());
    let skipping = hidden.as_ref().filter(|_| bias.is_none() && is_finite());

    let mut y = vec![0.0; batch * heads * queries * width];
    let mut jobs = Vec::new();
    for (at, y) in y.chunks_mut(queries * width).enumerate() {
        for (band, y) in y.chunks_mut(BAND * width).enumerate() {
            jobs.push((at / heads, at % heads, band * BAND, y));
        }
    }
    let cost = batch * heads * queries * keys * (depth + width + 64);
    share(jobs.into_iter(), cost, |(sample, head, top, y)| {
        let rows = y.len() / width;
        let mask = skipping.map(|hidden| hidden.matrix(sample, head, top));
        let keys = mask.map_or(keys, |mask| keys_in_sight(mask, rows, keys));
        let mut scores = vec![0.0; rows * keys];
        let (left, right) = (query.matrix(sample, head, top), &key.matrix(sample, head, 0));
        let sums = scores.chunks_mut(keys).collect();
        multiply_here(cpu, Product { left, right, depth, columns: 0..keys, sums });

        for (at, row) in scores.chunks_mut(keys).enumerate() {
            let hidden = hidden.as_ref().map(|x| x.matrix(sample, head, top + at).elements);
            let bias = bias.as_ref().map(|x| x.matrix(sample, head, top + at).elements);
            vectorized(
                cpu,
                #[inline(always)]
                || row.iter_mut().for_each(|score| *score *= scale),
            );
            for (score, &is_hidden) in row.iter_mut().zip(hidden.unwrap_or_default()) {
                *score = if is_hidden == 0.0 { *score } else { f32::NEG_INFINITY };
            }
            for (score, bias) in row.iter_mut().zip(bias.unwrap_or_default()) {
                *score += bias;
            }
            // A query that sees no key gives zeros.
            softmax_row(cpu, row, 0.0);
        }

        let (left, right) =
            (Matrix { elements: &scores, stride: keys }, &value.matrix(sample, head, 0));
        let sums = y.chunks_mut(width).collect();
        multiply_here(cpu, Product { left, right, depth: keys, columns: 0..width, sums });
    });
    Some(tensor_of(y, [batch, heads, queries, width]))
}
