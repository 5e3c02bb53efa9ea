"""Runs a PyTorch bundle. This is a script, and imports nothing of unonnx.

It reads `N.in` from the working folder and writes `N.out` or `N.error`. Each step leaves a file as
soon as it is done, so that even after a hard crash the caller can tell how far it got.
"""

import json
import sys
import traceback
import types
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file


def main(bundle: Path, sets: int, output_names: list[str]) -> None:
    Path("torch.version").write_text(torch.__version__)
    try:
        model = _import_model(bundle).load()
    except Exception as error:
        _write_error("load", error, bundle)
        return
    Path("loaded").touch()
    for index in range(sets):
        try:
            _run(model, index, output_names)
        except Exception as error:
            _write_error(str(index), error, bundle)


def _import_model(bundle: Path) -> types.ModuleType:
    # A bundle promises to need none of these, and None makes importing them fail.
    sys.modules.update(dict.fromkeys(("onnx", "onnxruntime", "unonnx")))  # type: ignore[arg-type]
    sys.dont_write_bytecode = True
    sys.path.append(str(bundle))
    # Compiled from source, since cached bytecode can hide an edit made within the same second.
    path = bundle / "model.py"
    module = sys.modules["model"] = types.ModuleType("model")
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    return module


def _run(model: Any, index: int, output_names: list[str]) -> None:
    inputs = load_file(f"{index}.in")
    with torch.no_grad():
        result = model(*(inputs[str(position)] for position in range(len(inputs))))
    results = result if isinstance(result, tuple) else (result,)
    if len(results) != len(output_names):
        raise ValueError(f"forward returned {len(results)} values instead of {len(output_names)}")
    outputs: dict[str, torch.Tensor] = {}
    for name, tensor in zip(output_names, results, strict=True):
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"output {name!r} is a {type(tensor).__name__} instead of a tensor")
        Path("device").write_text(str(tensor.device))
        # safetensors refuses views, and tensors that share memory.
        copy = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        if name in outputs:
            # A graph may list one value twice among its outputs.
            torch.testing.assert_close(copy, outputs[name], rtol=0, atol=0, equal_nan=True)
        outputs[name] = copy
    save_file(outputs, f"{index}.out")


def _write_error(step: str, error: Exception, bundle: Path) -> None:
    """The error, after the lines of the bundle that led to it."""
    lines = [
        f"{Path(frame.filename).name}:{frame.lineno}: {frame.line}"
        for frame in traceback.extract_tb(error.__traceback__)
        if Path(frame.filename).parent == bundle
    ]
    lines.append(f"{type(error).__name__}: {error}")
    Path(f"{step}.error").write_text("\n".join(lines), encoding="utf-8", errors="replace")


if __name__ == "__main__":
    request = json.loads(sys.argv[1])
    main(Path(request["bundle"]), request["sets"], request["outputs"])
