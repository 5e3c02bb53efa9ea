/// Takes each row down all trees at once, and combines its leaves for each row of `roots`.
///
/// From node n a row goes on to `successors[n]`, or to the node after that if its `features[n]`
/// is below `thresholds[n]`. A leaf is its own successor, and its threshold is NaN.
fn run_forest(
    x: Tensor<2>,
    roots: Tensor<2, Int>,
    (features, thresholds, successors): (Tensor<1, Int>, Tensor<1>, Tensor<1, Int>),
    (leaf_rows, leaves): (Tensor<1, Int>, Tensor<2>),
    depth: usize,
    is_below: fn(Tensor<2>, Tensor<2>) -> Tensor<2, Bool>,
    combine: fn(Tensor<3>) -> Tensor<3>,
) -> Tensor<2> {
    let ([groups, trees], [_, width]) = (roots.dims(), leaves.dims());
    if x.dims()[0] == 0 {
        return Tensor::zeros([0, groups * width], (&x.device(), x.dtype()));
    }
    // Flex gathers from a matrix much faster than from a vector.
    let (features, successors) = (features.unsqueeze::<2>(), successors.unsqueeze::<2>());
    let (thresholds, leaf_rows) = (thresholds.unsqueeze::<2>(), leaf_rows.unsqueeze::<2>());
    let run_block = |rows: Tensor<2>| {
        let [count, columns] = rows.dims();
        // Flattening copies it once, where each gather from a transposed view would.
        let by_feature = rows.transpose().reshape([-1]).reshape([columns, count]);
        // Tree by tree, so that neighbours read the same part of the tables.
        let mut nodes = roots.clone().reshape([-1, 1]).repeat_dim(1, count).reshape([1, -1]);
        for _ in 0..depth {
            let wanted = features.clone().gather(1, nodes.clone()).reshape([groups * trees, count]);
            let values = by_feature.clone().gather(0, wanted).reshape([1, -1]);
            let below = is_below(values, thresholds.clone().gather(1, nodes.clone()));
            nodes = successors.clone().gather(1, nodes) + below.cast(IntDType::I64);
        }
        let reached = leaves.clone().select(0, leaf_rows.clone().gather(1, nodes).reshape([-1]));
        let combined = combine(reached.reshape([groups, trees, count * width]));
        combined.reshape([groups, count, width]).swap_dims(0, 1).reshape([count, groups * width])
    };
    // Blocks of rows bound the memory, and stay in a processor's cache.
    let blocks = x.split(((1 << 16) / (groups * trees)).max(1), 0);
    Tensor::cat(blocks.into_iter().map(run_block).collect(), 0)
}
