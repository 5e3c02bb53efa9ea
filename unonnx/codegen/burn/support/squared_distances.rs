/// From each row of `x` to each point. A matrix product would cancel where the features are large.
fn squared_distances(x: Tensor<2>, points: Tensor<2>) -> Tensor<2> {
    let ([rows, _], [count, width]) = (x.dims(), points.dims());
    if rows == 0 {
        return Tensor::zeros([0, count], (&x.device(), x.dtype()));
    }
    let points = points.unsqueeze::<3>();
    let run_block = |block: Tensor<2>| {
        let differences = block.unsqueeze_dim::<3>(1) - points.clone();
        differences.square().sum_dim(2).squeeze_dim(2)
    };
    let blocks = x.split(((1 << 20) / (count * width)).max(1), 0);
    Tensor::cat(blocks.into_iter().map(run_block).collect(), 0)
}
