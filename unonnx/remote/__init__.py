"""`unonnx.Client` and its parts. They must work where neither torch nor onnx is installed."""
