/// Rows that start `stride` apart.
#[derive(Clone, Copy)]
struct Matrix<'a> {
    elements: &'a [f32],
    stride: usize,
}

/// The right factor of a product, which need not exist as a matrix.
trait Rows: Sync {
    /// Part of a row, from where it lies or else written to `spare`.
    fn row<'a>(&'a self, at: usize, columns: Range<usize>, spare: &'a mut [f32]) -> &'a [f32];
}

impl Rows for Matrix<'_> {
    fn row<'a>(&'a self, at: usize, columns: Range<usize>, _: &'a mut [f32]) -> &'a [f32] {
        &self.elements[at * self.stride..][columns]
    }
}

/// `sums += left × right`, for some `columns` of `right`. The factors meet in `depth` elements.
struct Product<'a> {
    left: Matrix<'a>,
    right: &'a dyn Rows,
    depth: usize,
    columns: Range<usize>,
    sums: Vec<&'a mut [f32]>,
}

/// A tile of sums stays in registers. It is this many vectors wide, and 4 or 8 rows high.
const TILE_VECTORS: usize = 3;

/// The right factor is copied in blocks of this many rows, which stay in the level 2 cache.
const BLOCK_DEPTH: usize = 256;

/// The columns of such a block: whole tiles, for vectors of any length.
const BLOCK_WIDTH: usize = 192;

/// Computes the products on all cores.
fn multiply(cpu: Cpu, products: Vec<Product>) {
    let total: usize = products.iter().map(cost_of).sum();
    let threads = rayon::current_num_threads();
    // Several jobs for each thread even out their speeds, but each job copies its own blocks.
    let largest = (total / threads).min(WORTH_A_THREAD * 32).max(total / (4 * threads));
    let (mut pending, mut jobs) = (products, Vec::new());
    while let Some(mut product) = pending.pop() {
        let is_large = threads > 1 && cost_of(&product) > (largest * 5 / 4).max(2 * WORTH_A_THREAD);
        match is_large.then(|| split_in_two(&mut product)).flatten() {
            Some(rest) => pending.extend([rest, product]),
            None => jobs.push(product),
        }
    }
    share(jobs.into_iter(), total, |product| multiply_here(cpu, product));
}

fn cost_of(product: &Product) -> usize {
    product.sums.len().max(8) * product.depth * product.columns.len()
}

/// Takes away about half of a product, between tiles.
fn split_in_two<'a>(product: &mut Product<'a>) -> Option<Product<'a>> {
    let Product { left, right, depth, .. } = *product;
    let (height, columns) = (product.sums.len(), product.columns.clone());
    if columns.len() >= 96 && 2 * columns.len() >= height {
        let kept = (columns.len() + 48) / 96 * 48;
        product.columns.end = columns.start + kept;
        let sums = product.sums.iter_mut().filter_map(|row| row.split_off_mut(kept..)).collect();
        Some(Product { left, right, depth, columns: columns.start + kept..columns.end, sums })
    } else if height >= 16 {
        let kept = (height + 8) / 16 * 8;
        let left = Matrix { elements: &left.elements[kept * left.stride..], ..left };
        Some(Product { left, right, depth, columns, sums: product.sums.split_off(kept) })
    } else {
        None
    }
}

#[inline(never)]
fn multiply_here(cpu: Cpu, product: Product) {
    cpu.vectorized(product);
}

impl WithSimd for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        thread_local!(static BUFFER: Cell<Vec<f32>> = const { Cell::new(Vec::new()) });
        let mut buffer = BUFFER.take();
        buffer.resize(BLOCK_DEPTH * BLOCK_WIDTH + S::F32_LANES, 0.0);
        let (_, block, _) = bytemuck::pod_align_to_mut(&mut buffer);
        for first in (0..self.columns.len()).step_by(BLOCK_WIDTH) {
            let columns = first..self.columns.len().min(first + BLOCK_WIDTH);
            for top in (0..self.depth).step_by(BLOCK_DEPTH) {
                let steps = top..self.depth.min(top + BLOCK_DEPTH);
                pack(simd, &self, steps.clone(), columns.clone(), block);
                if const { S::REGISTER_COUNT >= 32 } {
                    add_block::<S, 8>(simd, &mut self, steps, columns.clone(), block);
                } else {
                    add_block::<S, 4>(simd, &mut self, steps, columns.clone(), block);
                }
            }
        }
        BUFFER.set(buffer);
    }
}

/// Copies a block of the right factor into panels, each as wide as a tile, in the order of use.
/// The columns that fill no panel go into narrow ones of a single vector.
#[inline(always)]
fn pack<S: Simd>(
    simd: S,
    product: &Product,
    steps: Range<usize>,
    columns: Range<usize>,
    block: &mut [S::f32s],
) {
    let (depth, first) = (steps.len(), product.columns.start);
    let mut spare = [0.0; BLOCK_WIDTH];
    for (step, at) in steps.enumerate() {
        let row = product.right.row(at, first + columns.start..first + columns.end, &mut spare);
        let (wide, _) = S::as_simd_f32s(row).0.as_chunks::<TILE_VECTORS>();
        for (panel, vectors) in wide.iter().enumerate() {
            block.as_chunks_mut().0[panel * depth + step] = *vectors;
        }
        let done = wide.len() * TILE_VECTORS;
        for (panel, rest) in row[done * S::F32_LANES..].chunks(S::F32_LANES).enumerate() {
            block[(done + panel) * depth + step] = simd.partial_load_f32s(rest);
        }
    }
}

#[inline(always)]
fn add_block<S: Simd, const HEIGHT: usize>(
    simd: S,
    product: &mut Product,
    steps: Range<usize>,
    columns: Range<usize>,
    block: &[S::f32s],
) {
    let (Matrix { elements, stride }, depth) = (product.left, steps.len());
    for (band, sums) in product.sums.chunks_mut(HEIGHT).enumerate() {
        // A last band that is too low repeats a row, and drops those sums.
        let row = |at: usize| &elements[(band * HEIGHT + at.min(sums.len() - 1)) * stride..];
        let left: [_; HEIGHT] = array::from_fn(|at| &row(at)[steps.clone()]);
        let (mut first, mut panels) = (columns.start, block);
        while first + TILE_VECTORS * S::F32_LANES <= columns.end {
            let tile = tile::<S, HEIGHT, TILE_VECTORS>(simd, left, panels);
            for (row, vectors) in sums.iter_mut().zip(&tile) {
                let (sums, _) = S::as_mut_simd_f32s(&mut row[first..]);
                for (sum, vector) in sums[..TILE_VECTORS].iter_mut().zip(vectors) {
                    *sum = simd.add_f32s(*sum, *vector);
                }
            }
            (first, panels) =
                (first + TILE_VECTORS * S::F32_LANES, &panels[TILE_VECTORS * depth..]);
        }
        while first < columns.end {
            let tile = tile::<S, HEIGHT, 1>(simd, left, panels);
            for (row, [vector]) in sums.iter_mut().zip(&tile) {
                let sums = &mut row[first..columns.end.min(first + S::F32_LANES)];
                simd.partial_store_f32s(sums, simd.add_f32s(simd.partial_load_f32s(sums), *vector));
            }
            (first, panels) = (first + S::F32_LANES, &panels[depth..]);
        }
    }
}

/// The product of a few rows and one panel. Most of a model's time is spent in this loop.
#[inline(always)]
fn tile<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
    simd: S,
    left: [&[f32]; HEIGHT],
    panel: &[S::f32s],
) -> [[S::f32s; WIDTH]; HEIGHT] {
    let mut sums = [[simd.splat_f32s(0.0); WIDTH]; HEIGHT];
    for (step, right) in panel.as_chunks::<WIDTH>().0[..left[0].len()].iter().enumerate() {
        for row in 0..HEIGHT {
            let factor = simd.splat_f32s(left[row][step]);
            for column in 0..WIDTH {
                sums[row][column] = simd.mul_add_f32s(factor, right[column], sums[row][column]);
            }
        }
    }
    sums
}
