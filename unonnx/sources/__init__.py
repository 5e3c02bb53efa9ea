"""The forms that a model comes in. None of this needs onnx, so a small client has it too."""
