"""One contender of `contest.py`: `torch_contender.py KIND SUBJECT DEVICE INPUT_NAMES IN OUT`.

It runs in that contender's environment, so it imports nothing of unonnx.
"""

import json
import runpy
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import chdir
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

_TURN_SECONDS = 0.4


def _ours(bundle: str) -> Any:
    sys.path.append(bundle)
    return __import__("model").load()


def _original(name: str) -> Any:
    corpus = __import__("build_corpus")
    if name != "minilm":
        return corpus.BUILDERS[name]().model
    # The corpus has the published export of this one.
    net = corpus.load(corpus.tf.AutoModel, "sentence-transformers/all-MiniLM-L6-v2")
    axes: Any = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"))
    net.pooler = None
    return corpus.Eager(net, axes, [corpus.HIDDEN], dynamo=False)


def _onnx2pytorch(model: str) -> Any:
    import onnx
    import onnx2pytorch

    return onnx2pytorch.ConvertModel(onnx.load(model)).eval()


def _pnnx(folder: str) -> Any:
    with chdir(folder):
        return runpy.run_path("model_pnnx.py")["Model"]().eval()


def _onnxruntime(model: str) -> Any:
    import onnxruntime

    session = onnxruntime.InferenceSession(model)
    names = [value.name for value in session.get_inputs()]

    def forward(*inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        feed = {name: tensor.numpy() for name, tensor in zip(names, inputs, strict=True)}
        return tuple(map(torch.from_numpy, session.run(None, feed)))

    return forward


_LOADERS: dict[str, Callable[[str], Any]] = {
    "unonnx": _ours,
    "original": _original,
    "onnx2pytorch": _onnx2pytorch,
    "pnnx": _pnnx,
    "onnxruntime": _onnxruntime,
}


def main(kind: str, subject: str, device: str, names: str, source: str, destination: str) -> None:
    kind, *extras = kind.split("+")
    model = _LOADERS[kind](subject)
    if device != "cpu":
        torch.backends.cudnn.allow_tf32 = False
        model = model.to(device)
    dtype = torch.bfloat16 if "bfloat16" in extras else torch.float32
    if "bfloat16" in extras:
        model = model.to(dtype)
    if "freeze" in extras:  # As an option of `torch.compile`, it comes too late to take effect.
        import_module("torch._inductor.config").freezing = True  # type: ignore[attr-defined]
    if "compile" in extras:
        model = torch.compile(model, fullgraph=kind == "unonnx")
    file = load_file(source, device)
    inputs = [file[name] for name in json.loads(names)]
    inputs = [x.to(dtype) if x.is_floating_point() else x for x in inputs]

    def one_pass() -> float:
        start = time.perf_counter()
        model(*inputs)
        if device != "cpu":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    with torch.inference_mode():
        result = model(*inputs)
        outputs = result if isinstance(result, tuple | list) else [result]
        outputs = [out.float() if out.dtype == torch.bfloat16 else out for out in outputs]
        copies = {str(at): out.cpu().contiguous().clone() for at, out in enumerate(outputs)}
        save_file(copies, Path(destination))
        one_pass()
        print("\nready", flush=True)
        for _ in sys.stdin:
            times = [one_pass()]
            while sum(times) < _TURN_SECONDS:
                times.append(one_pass())
            print(statistics.median(times), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
