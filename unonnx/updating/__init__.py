"""Back to ONNX: a copy of the original file with a bundle's weights in it."""
