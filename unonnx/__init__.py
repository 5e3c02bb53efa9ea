"""Turn an ONNX model into readable PyTorch or Burn source, with numeric proof."""
