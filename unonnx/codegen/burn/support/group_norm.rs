fn group_norm<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<1>,
    bias: Tensor<1>,
    groups: usize,
    epsilon: f64,
) -> Tensor<D> {
    let shape = x.dims();
    let rows = x.reshape([shape[0], groups, shape[1..].iter().product::<usize>() / groups]);
    let (variance, mean) = rows.clone().var_mean_bias(2);
    let normed = ((rows - mean) / (variance + epsilon).sqrt()).reshape(shape);
    let mut per_channel = [1; D];
    per_channel[1] = shape[1];
    normed * weight.reshape(per_channel) + bias.reshape(per_channel)
}
