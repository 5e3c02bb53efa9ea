/// Burn's layer would use a batch's statistics on any autodiff device. This one waits for `train()`.
fn with_stored_statistics(norm: BatchNorm) -> BatchNorm {
    BatchNorm { training: norm.training.valid(), ..norm }
}
