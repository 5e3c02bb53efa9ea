"""The parts of `unonnx.Client`. They must work where neither torch nor onnx is installed."""
