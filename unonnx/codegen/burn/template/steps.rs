    // Given a prompt and the tokens that follow it, decode those one by one.
    if let Ok(next_ids) = inputs.read::<2, _>("step.next_ids", Dtype::I64, 2) {
        let prompt = inputs.read("step.input_ids", Dtype::I64, 2)?;
        let mask = inputs.read::<2, _>("step.attention_mask", Dtype::I64, 2)?;
        let (mut cache, mut rows, mut length) = (Vec::new(), Vec::new(), 0);
        for input_ids in std::iter::once(prompt).chain(next_ids.split(1, 1)) {
            length += input_ids.dims()[1];
            let mask = Some(mask.clone().slice_dim(1, ..length));
            let (logits, present) = model.step(input_ids, cache, mask$encoder);
            rows.push(logits);
            cache = present;
        }
        return Ok(vec![output("step.logits", Tensor::stack::<3>(rows, 1), $logits)]);
    }
