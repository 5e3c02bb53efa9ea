/// The likeliest token of each sample, or with any of the three settings a drawn one.
fn pick_tokens(logits: Tensor<2>, options: &GenerateOptions) -> Tensor<2, Int> {
    let is_limited = options.top_k.is_some() || options.top_p.is_some();
    let temperature = options.temperature.unwrap_or(if is_limited { 1.0 } else { 0.0 });
    let top_p = options.top_p.unwrap_or(1.0);
    assert!(temperature >= 0.0, "temperature can't be negative");
    assert!((0.0..=1.0).contains(&top_p), "top_p must be from 0 to 1");
    if temperature == 0.0 {
        return logits.argmax(1);
    }
    let ([batch, count], device) = (logits.dims(), logits.device());
    let top_k = options.top_k.filter(|&top_k| top_k > 0).map_or(count, |top_k| top_k.min(count));
    let (scores, tokens) = logits.cast(FloatDType::F32).sort_descending_with_indices(1);
    let scores = scores.clone().slice_dim(1, ..top_k) - scores.slice_dim(1, ..1);
    let chances = activation::softmax(scores / temperature, 1);
    let is_beyond = (chances.clone().cumsum(1) - chances.clone()).greater_scalar(top_p);
    let sums = chances.mask_fill(is_beyond, 0.0).cumsum(1);
    let draws = Tensor::random([batch, 1], Distribution::Default, (&device, DType::F32));
    let draws = draws * sums.clone().slice_dim(1, top_k - 1..);
    tokens.gather(1, sums.lower(draws).int().sum_dim(1))
}
