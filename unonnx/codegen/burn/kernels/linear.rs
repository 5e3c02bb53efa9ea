pub fn linear<const D: usize>(cpu: Cpu, layer: &Linear, x: &Tensor<D>) -> Option<Tensor<D>> {
    let (mut shape, [depth, width]) = (x.dims(), layer.weight.dims());
    let height: usize = shape[..D - 1].iter().product();
    // Flex is faster on a single row, where copying the weight doesn't pay.
    if shape[D - 1] != depth || height == 1 {
        return None;
    }
    let (x, weight) = (in_order(x)?, in_order(&layer.weight.val())?);
    let mut y = bias_of(&layer.bias, width)?.repeat(height);
    let left = Matrix { elements: x.storage(), stride: depth };
    let right = &Matrix { elements: weight.storage(), stride: width };
    let sums = y.chunks_mut(width).collect();
    multiply(cpu, vec![Product { left, right, depth, columns: 0..width, sums }]);
    shape[D - 1] = width;
    Some(tensor_of(y, shape))
}
