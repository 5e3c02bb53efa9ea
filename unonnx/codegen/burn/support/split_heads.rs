/// From `[batch, length, heads * width]` to `[batch, heads, length, width]`.
fn split_heads(x: Tensor<3>, heads: usize) -> Tensor<4> {
    let [batch, length, features] = x.dims();
    x.reshape([batch, length, heads, features / heads]).swap_dims(1, 2)
}
