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

    /// All of it, if it is a matrix in memory.
    fn as_matrix(&self) -> Option<Matrix<'_>> {
        None
    }
}

impl Rows for Matrix<'_> {
    fn row<'a>(&'a self, at: usize, columns: Range<usize>, _: &'a mut [f32]) -> &'a [f32] {
        &self.elements[at * self.stride..][columns]
    }

    fn as_matrix(&self) -> Option<Matrix<'_>> {
        Some(*self)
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

/// The right factor is copied in blocks of so many elements, which stay in the level 2 cache.
const BLOCK_SIZE: usize = 256 * BLOCK_WIDTH;

/// The most rows of such a block.
const BLOCK_DEPTH: usize = 384;

/// The most columns of such a block: whole tiles, for vectors of any length.
const BLOCK_WIDTH: usize = 384;

/// A part of the right factor. Its columns count from the product's first.
struct Block {
    steps: Range<usize>,
    columns: Range<usize>,
}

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
    cpu.run(product);
}

impl WithSimd for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        thread_local!(static BUFFER: Cell<Vec<f32>> = const { Cell::new(Vec::new()) });
        let mut buffer = BUFFER.take();
        buffer.resize(BLOCK_SIZE + S::F32_LANES, 0.0);
        let (_, panels, _) = bytemuck::pod_align_to_mut(&mut buffer);
        // With few rows, a block takes as long to come from memory as to multiply. So the blocks
        // are smaller, and the next one is fetched meanwhile.
        let (is_low, width) = (self.sums.len() <= 64, self.columns.len());
        let size = if is_low { BLOCK_SIZE / 2 } else { BLOCK_SIZE };
        let depth = BLOCK_DEPTH.min(size / width.next_multiple_of(LINE).min(BLOCK_WIDTH));
        let mut blocks = Vec::new();
        for first in (0..width).step_by(BLOCK_WIDTH) {
            for top in (0..self.depth).step_by(depth) {
                let steps = top..self.depth.min(top + depth);
                blocks.push(Block { steps, columns: first..width.min(first + BLOCK_WIDTH) });
            }
        }
        for (at, block) in blocks.iter().enumerate() {
            pack(simd, &self, block, panels);
            let upcoming = parts_of(&self, blocks.get(at + 1).filter(|_| is_low));
            if const { S::REGISTER_COUNT >= 32 } {
                add_block::<S, 8>(simd, &mut self, block, panels, &upcoming);
            } else {
                add_block::<S, 4>(simd, &mut self, block, panels, &upcoming);
            }
        }
        BUFFER.set(buffer);
    }
}

/// Where a block lies in memory, as the starts of runs of 8 lines.
fn parts_of(product: &Product, block: Option<&Block>) -> Vec<*const f32> {
    let mut parts = Vec::new();
    if let (Some(Matrix { elements, stride }), Some(block)) = (product.right.as_matrix(), block) {
        for step in block.steps.clone() {
            let row = &elements[step * stride + product.columns.start..][block.columns.clone()];
            parts.extend(row.chunks(8 * LINE).map(<[f32]>::as_ptr));
        }
    }
    parts
}

/// Copies a block of the right factor into panels, each as wide as a tile, in the order of use.
/// The columns that fill no panel go into narrow ones of a single vector.
#[inline(always)]
fn pack<S: Simd>(simd: S, product: &Product, block: &Block, panels: &mut [S::f32s]) {
    let Block { steps, columns } = block;
    let (depth, first) = (steps.len(), product.columns.start);
    let mut spare = [0.0; BLOCK_WIDTH];
    for (step, at) in steps.clone().enumerate() {
        let row = product.right.row(at, first + columns.start..first + columns.end, &mut spare);
        let (wide, _) = S::as_simd_f32s(row).0.as_chunks::<TILE_VECTORS>();
        for (panel, vectors) in wide.iter().enumerate() {
            panels.as_chunks_mut().0[panel * depth + step] = *vectors;
        }
        let done = wide.len() * TILE_VECTORS;
        for (panel, rest) in row[done * S::F32_LANES..].chunks(S::F32_LANES).enumerate() {
            panels[(done + panel) * depth + step] = simd.partial_load_f32s(rest);
        }
    }
}

#[inline(always)]
fn add_block<S: Simd, const HEIGHT: usize>(
    simd: S,
    product: &mut Product,
    Block { steps, columns }: &Block,
    panels: &[S::f32s],
    mut upcoming: &[*const f32],
) {
    let (Matrix { elements, stride }, depth) = (product.left, steps.len());
    // One copy of a band's rows spares the innermost loop a register and a check for each of them.
    let mut left = [[0.0; BLOCK_DEPTH + LINE]; HEIGHT];
    for (band, sums) in product.sums.chunks_mut(HEIGHT).enumerate() {
        for (at, row) in left.iter_mut().enumerate().take(sums.len()) {
            let source = &elements[(band * HEIGHT + at) * stride..][steps.clone()];
            row[..depth].copy_from_slice(source);
        }
        let (mut first, mut panels) = (columns.start, panels);
        while first < columns.end {
            let mut results = [[simd.splat_f32s(0.0); TILE_VECTORS]; HEIGHT];
            if first + TILE_VECTORS * S::F32_LANES <= columns.end {
                for row in sums.iter() {
                    for vector in 0..TILE_VECTORS {
                        prefetch::<true>(&row[first + vector * S::F32_LANES]);
                    }
                }
                tile::<S, HEIGHT, TILE_VECTORS>(
                    simd,
                    &left,
                    panels,
                    depth,
                    &mut results,
                    &mut upcoming,
                );
                for (row, vectors) in sums.iter_mut().zip(&results) {
                    let (sums, _) = S::as_mut_simd_f32s(&mut row[first..]);
                    for (sum, vector) in sums[..TILE_VECTORS].iter_mut().zip(vectors) {
                        *sum = simd.add_f32s(*sum, *vector);
                    }
                }
                first += TILE_VECTORS * S::F32_LANES;
                panels = &panels[TILE_VECTORS * depth..];
            } else {
                tile::<S, HEIGHT, 1>(simd, &left, panels, depth, &mut results, &mut upcoming);
                for (row, [vector, ..]) in sums.iter_mut().zip(&results) {
                    let sums = &mut row[first..columns.end.min(first + S::F32_LANES)];
                    let sum = simd.add_f32s(simd.partial_load_f32s(sums), *vector);
                    simd.partial_store_f32s(sums, sum);
                }
                first += S::F32_LANES;
                panels = &panels[depth..];
            }
        }
    }
}

/// The product of a few rows and one panel. Most of a model's time is spent in this loop.
#[inline(always)]
#[allow(clippy::manual_memcpy)]
fn tile<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
    simd: S,
    left: &[[f32; BLOCK_DEPTH + LINE]; HEIGHT],
    panel: &[S::f32s],
    depth: usize,
    results: &mut [[S::f32s; TILE_VECTORS]; HEIGHT],
    upcoming: &mut &[*const f32],
) {
    let mut sums = [[simd.splat_f32s(0.0); WIDTH]; HEIGHT];
    let panel = &panel.as_chunks::<WIDTH>().0[..depth.min(BLOCK_DEPTH)];
    for first in (0..panel.len()).step_by(16) {
        for part in [upcoming.split_off_first(), upcoming.split_off_first()].into_iter().flatten() {
            for line in 0..8 {
                prefetch::<false>(part.wrapping_add(line * LINE));
            }
        }
        for step in first..panel.len().min(first + 16) {
            let right = &panel[step];
            for line in 0..(WIDTH * S::F32_LANES).div_ceil(LINE) {
                prefetch::<true>(right.as_ptr().cast::<f32>().wrapping_add((24 + line) * LINE));
            }
            for row in 0..HEIGHT {
                let factor = simd.splat_f32s(left[row][step]);
                for column in 0..WIDTH {
                    sums[row][column] = simd.mul_add_f32s(factor, right[column], sums[row][column]);
                }
            }
        }
    }
    // Returning the array would keep it in memory, instead of registers, throughout.
    for row in 0..HEIGHT {
        for column in 0..WIDTH {
            results[row][column] = sums[row][column];
        }
    }
}
