"""The `ai.onnx.ml` domain: forests, linear models, support vector machines and their encoders."""
