"""What models of the `ai.onnx.ml` domain need: their strings, and inputs at their thresholds."""
