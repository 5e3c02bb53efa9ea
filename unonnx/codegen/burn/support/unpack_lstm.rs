/// An LSTM's output, last hidden state and last cell state.
fn unpack_lstm<const D: usize>(
    (output, state): (Tensor<3>, LstmState<D>),
) -> (Tensor<3>, Tensor<D>, Tensor<D>) {
    (output, state.hidden, state.cell)
}
