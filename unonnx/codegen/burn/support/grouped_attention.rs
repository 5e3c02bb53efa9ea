/// Attention in which each head of keys and values serves a group of the queries' heads.
///
/// A group goes in as the rows of one head, so that no key is repeated.
fn grouped_attention(
    attention: impl Fn(
        Tensor<4>,
        Tensor<4>,
        Tensor<4>,
        Option<Tensor<4, Bool>>,
        Option<Tensor<4>>,
        AttentionModuleOptions,
    ) -> Tensor<4>,
    query: Tensor<4>,
    key: Tensor<4>,
    value: Tensor<4>,
    hidden: Option<Tensor<4, Bool>>,
    bias: Option<Tensor<4>>,
    options: AttentionModuleOptions,
) -> Tensor<4> {
    fn as_rows<K: Basic>(x: Tensor<4, K>, [heads, length, shared]: [usize; 3]) -> Tensor<4, K> {
        let [batch, own, _, width] = x.dims();
        let (heads, shared) = if own == 1 { (heads / shared, 1) } else { (heads, shared) };
        let x = x.expand::<4, _>(Shape::new([batch, heads, length, width]));
        reshape_exactly(x, [batch, shared, heads / shared * length, width])
    }
    let [batch, heads, length, _] = query.dims();
    let [_, shared, _, width] = value.dims();
    let sizes = [heads, length, shared];
    let (hidden, bias) = (hidden.map(|x| as_rows(x, sizes)), bias.map(|x| as_rows(x, sizes)));
    let x = attention(as_rows(query, sizes), key, value, hidden, bias, options);
    reshape_exactly(x, [batch, heads, length, width])
}
