"""A quantised ONNX file as a float one, which is then converted and validated like any other."""
