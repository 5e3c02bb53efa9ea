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
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(np.array(array))


def to_numpy(tensor):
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


def lint(*paths):
    """What ruff has against these files, or the files below these folders."""
    ruff, shared = find_ruff_bin(), ["--isolated", "--no-cache", "--line-length=100", "--quiet"]
    commands = (
        ["check", "--extend-select=E,F,W,I", "--output-format=concise"],
        ["format", "--check"],
    )
    runs = [
        subprocess.run([ruff, *c, *shared, *paths], capture_output=True, text=True)
        for c in commands
    ]
    return "".join(done.stdout + done.stderr for done in runs if done.returncode)
