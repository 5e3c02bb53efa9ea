/// By default, `generate` and `stream` take the likeliest token and never stop early.
#[derive(Clone, Debug, Default)]
pub struct GenerateOptions {
    /// For a prompt that is padded on the left: 0 for padding, and 1 for its tokens.
    pub attention_mask: Option<Tensor<2, Int>>,
$encoder_mask_field
    /// Any of these three makes each token a draw. `Device::seed` makes the draws repeat.
    pub temperature: Option<f32>,
    pub top_k: Option<usize>,
    pub top_p: Option<f32>,
    /// A sample ends with any of these tokens.
    pub eos_token_id: Vec<i64>,
    /// What a sample that has ended gets until all have. By default, its last token again.
    pub pad_token_id: Option<i64>,
}

impl Model {
    /// The logits for the next token, as `[batch, vocabulary]`, and the cache for the next step.
    ///
    /// `cache` starts empty, and `input_ids` are the tokens that it doesn't hold yet.
    /// `attention_mask` covers both.
    pub fn step(
        &self,
        input_ids: Tensor<2, Int>,
        ${mutable}cache: Vec<Tensor<$rank>>,
        attention_mask: Option<Tensor<2, Int>>,$encoder_parameter$encoder_mask_parameter
    ) -> (Tensor<2>, Vec<Tensor<$rank>>) {
        let ([batch, length], device) = (input_ids.dims(), input_ids.device());
        assert!(batch > 0 && length > 0, "input_ids must hold at least one token");
        let start = cache.get($measured).map_or(0, |past| past.dims()[$length_axis]);
        let shape = [batch, start + length];
        let attention_mask = attention_mask.unwrap_or_else(|| Tensor::ones(shape, &device));
        let attention_mask = attention_mask.cast(IntDType::I64);
        assert!(attention_mask.dims() == shape, "attention_mask must cover old and new tokens");
        let is_filled = $filled.bool().all().into_scalar::<bool>();
        assert!($may_be_padded is_filled, "$padding_rule");
$body
    }

    /// The next token of each sample, as soon as it is known, up to `max_new_tokens` times.
    pub fn stream(
        &self,
        mut input_ids: Tensor<2, Int>,
        max_new_tokens: usize,$encoder_parameter
        options: GenerateOptions,
    ) -> impl Iterator<Item = Vec<i64>> {
        let ([batch, _], device) = (input_ids.dims(), input_ids.device());
        let (mut cache, mut mask) = (Vec::new(), options.attention_mask.clone());
        let mut endings: Vec<Option<i64>> = vec![None; batch];
        let tokens = core::iter::from_fn(move || {
            if !endings.is_empty() && endings.iter().all(Option::is_some) {
                return None;
            }
            let (logits, present) =
                self.step(input_ids.clone(), core::mem::take(&mut cache), mask.clone()$encoder_arguments);
            let mut tokens: Vec<i64> = pick_tokens(logits, &options).into_data().iter().collect();
            for (token, ending) in tokens.iter_mut().zip(&mut endings) {
                *token = ending.map_or(*token, |last| options.pad_token_id.unwrap_or(last));
                *ending = ending.or(options.eos_token_id.contains(token).then_some(*token));
            }
            let column = TensorData::new(tokens.clone(), [batch, 1]);
            (input_ids, cache) = (Tensor::from_data(column, (&device, DType::I64)), present);
            mask = mask.take().map(|mask| mask.pad([(0, 1)], PadMode::Constant(1.0)));
            Some(tokens)
        });
        tokens.take(max_new_tokens)
    }

    /// The prompt and up to `max_new_tokens` more.
    pub fn generate(
        &self,
        input_ids: Tensor<2, Int>,
        max_new_tokens: usize,$encoder_parameter
        options: GenerateOptions,
    ) -> Tensor<2, Int> {
        let ([batch, _], device, dtype) = (input_ids.dims(), input_ids.device(), input_ids.dtype());
        let column = |tokens| Tensor::from_data(TensorData::new(tokens, [batch, 1]), (&device, dtype));
        let mut columns = vec![input_ids.clone()];
        columns.extend(self.stream(input_ids, max_new_tokens,$encoder_argument options).map(column));
        Tensor::cat(columns, 1)
    }
}
