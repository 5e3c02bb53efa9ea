"""From an ONNX file to the core graph. Opset differences end here."""
