"""Run a PyTorch bundle in this process."""

import importlib.util
import subprocess

import ml_dtypes
import numpy as np
import torch
from ruff import find_ruff_bin

torch.set_num_threads(1)


def import_bundle(folder):
    spec = importlib.util.spec_from_file_location("model", folder / "model.py")
    module = importlib.util.module_from_spec(spec)
    # Compiled from the text, since cached bytecode can outlive an edit in the same second.
    exec(compile((folder / "model.py").read_text(), spec.origin, "exec"), module.__dict__)
    return module


def to_torch(array):
    if array is None or isinstance(array, list):
        return array and list(map(to_torch, array))
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(np.array(array))


def to_numpy(tensor):
    if tensor is None or isinstance(tensor, list):
        return tensor and list(map(to_numpy, tensor))
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().float().numpy().astype(ml_dtypes.bfloat16)
    return tensor.detach().numpy()


def arguments_of(case, feed):
    stored = {tensor.name for tensor in case.model.graph.initializer}
    return [to_torch(feed[e.name]) for e in case.model.graph.input if e.name not in stored]


def as_tuple(outputs):
    return outputs if isinstance(outputs, tuple) else (outputs,)


def run(case, folder):
    model = import_bundle(folder).load()
    with torch.no_grad():
        results = [as_tuple(model(*arguments_of(case, feed))) for feed in case.feeds]
    return [[to_numpy(tensor) for tensor in outputs] for outputs in results]


def _ruff(*arguments):
    command = [find_ruff_bin(), *arguments, "--isolated", "--no-cache", "--line-length=100", "-q"]
    return subprocess.run(command, capture_output=True, text=True)


def format_in_place(files):
    """A file that doesn't parse stays as it is, and fails when it is linted or run."""
    _ruff("format", *files)


def lint(bundles):
    """What ruff has against the source in these folders."""
    files = [bundle / "model.py" for bundle in bundles]
    assert files
    runs = (
        _ruff("check", "--extend-select=E,F,W,I", "--output-format=concise", *files),
        _ruff("format", "--check", *files),
    )
    return "".join(done.stdout + done.stderr or "ruff failed" for done in runs if done.returncode)
