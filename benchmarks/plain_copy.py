"""The least that a converter can do: `plain_copy.py MODEL OUT` only copies the weights."""

import sys

import onnx_ir
from safetensors.numpy import save_file

if __name__ == "__main__":
    stored = onnx_ir.load(sys.argv[1]).graph.initializers
    save_file(
        {name: v.const_value.numpy() for name, v in stored.items() if v.const_value}, sys.argv[2]
    )
