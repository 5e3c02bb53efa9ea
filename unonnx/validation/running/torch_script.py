"""Runs PyTorch bundles. This is a script, and imports nothing of unonnx.

It answers each pickle on stdin with one on stdout.
"""

import os
import pickle
import sys
import time
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

_TIMING_SECONDS = 1.0
_TIMING_RUNS = 5


class Probes:
    """What a probed source calls. The journal's format is in layers/journal.py."""

    def __init__(self) -> None:
        self._is_writing = False

    @contextmanager
    def writing(self, folder: Path) -> Iterator[None]:
        # Line by line, so that the journal shows how far the bundle got before a crash.
        with (
            (folder / "events").open("w", buffering=1) as self._events,
            (folder / "values").open("wb") as self._values,
        ):
            self._is_writing = True
            try:
                yield
            finally:
                self._is_writing = False

    def enter(self, mark: int) -> int:
        if self._is_writing:
            print("enter", mark, file=self._events)
        return mark

    def leave(self, mark: int, result: object) -> object:
        if isinstance(result, torch.nn.Module):
            self._watch(mark, result)
        elif self._is_writing:
            self._record(mark, result)
        return result

    def _watch(self, mark: int, layer: torch.nn.Module) -> None:
        """An item of an nn.Sequential is probed where it is built, and records when it runs."""

        def before(*_: object) -> None:
            self.enter(mark)

        layer.register_forward_pre_hook(before)
        layer.register_forward_hook(lambda _, __, result: self.leave(mark, result))

    def _record(self, mark: int, result: object) -> None:
        for item in result if isinstance(result, tuple) else (result,):
            if isinstance(item, torch.Tensor):
                size = self._values.write(_copy(item).reshape(-1).view(torch.uint8).numpy().data)
                self._values.flush()
                dtype = str(item.dtype).removeprefix("torch.")
                print("tensor", dtype, size, *item.shape, file=self._events)
            else:
                print("other", file=self._events)
        print("leave", mark, file=self._events)


class Session:
    def __init__(self) -> None:
        self._probes = Probes()
        self._model: Any = None
        self._file, self._device = Path(), "cpu"

    def answer(self, request: dict[str, Any]) -> dict[str, object]:
        try:
            return dict(getattr(self, request.pop("action"))(**request))
        except Exception as error:
            # CUDA's libraries report their own failed allocations as plain runtime errors.
            is_full = isinstance(error, torch.OutOfMemoryError) or any(
                sign in str(error) for sign in ("out of memory", "_ALLOC_FAILED")
            )
            return self._explain(error) | {"is_out_of_memory": is_full}

    def describe(self) -> dict[str, object]:
        return {"version": str(torch.__version__)}

    def count_gpus(self) -> dict[str, object]:
        # Unlike `is_available`, this says what is wrong.
        torch.cuda.init()  # type: ignore[no-untyped-call]
        return {"count": torch.cuda.device_count()}

    def start_gpu(self, index: int) -> dict[str, object]:
        """A GPU can be listed although this build of torch has no kernels for it."""
        properties = torch.cuda.get_device_properties(index)
        ones = torch.ones(2, 2, device=f"cuda:{index}")
        if (total := (ones @ ones).sum().item()) != 8:
            raise ArithmeticError(f"{properties.name} computed {total} instead of 8")
        return {"name": properties.name, "memory_bytes": properties.total_memory}

    def load(self, file: str, source: str | None, device: str) -> dict[str, object]:
        self._model, self._file, self._device = None, Path(file), device
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            torch.cuda.empty_cache()
        path = self._file
        sys.path.append(str(path.parent))
        # Compiled from source, since cached bytecode can hide an edit made within the same second.
        module = sys.modules[path.stem] = types.ModuleType(path.stem)
        module.__file__ = str(path)
        if source is not None:
            module.__dict__["unonnx_probes"] = self._probes
        exec(compile(source or path.read_bytes(), path, "exec"), module.__dict__)
        self._model = module.load() if device == "cpu" else module.load(device=device)
        return {}

    def run(
        self,
        source: str,
        destination: str,
        layout: list[str | list[str] | None],
        names: list[str],
        journal: str | None,
        timed: bool,
    ) -> dict[str, object]:
        inputs = _mapped(load_file(source).__getitem__, layout)
        if journal is None:
            result, seconds = self._forward(inputs)
        else:
            with self._probes.writing(Path(journal)):
                result, seconds = self._forward(inputs)
        outputs = _named(result if isinstance(result, tuple) else (result,), names)
        save_file(_by_name(outputs), destination)
        # The first pass pays for warming up, so quick models get more.
        # On a GPU it also loads the kernels, which can take seconds.
        times = [self._forward(inputs)[1] if timed and self._device == "cuda" else seconds]
        while timed and len(times) < _TIMING_RUNS and sum(times) < _TIMING_SECONDS:
            times.append(self._forward(inputs)[1])
        device = outputs[0][1].device if outputs else self._device
        return {"seconds": min(times), "device": str(device)}

    def decode(self, source: str, destination: str) -> dict[str, object]:
        given = {key.removeprefix("step."): x for key, x in load_file(source, self._device).items()}
        prompt, next_ids, mask = map(given.pop, ("input_ids", "next_ids", "attention_mask"))
        cache, rows, length = None, [], 0
        for input_ids in (prompt, *next_ids.unsqueeze(2).unbind(1)):
            length += input_ids.shape[1]
            logits, cache = self._model.step(input_ids, cache, mask[:, :length], **given)
            rows.append(logits)
        save_file({"step.logits": _copy(torch.stack(rows, dim=1))}, destination)
        return {"seconds": None, "device": str(rows[0].device)}

    def _forward(self, inputs: list[Any]) -> tuple[Any, float]:
        # Copies, since edited code may write into its inputs.
        arguments = _mapped(lambda x: x.to(self._device, copy=True), inputs)
        self._synchronize()
        start = time.perf_counter()
        with torch.no_grad():
            result = self._model(*arguments)
        self._synchronize()
        return result, time.perf_counter() - start

    def _synchronize(self) -> None:
        if self._device == "cuda":
            torch.cuda.synchronize()

    def _explain(self, error: Exception) -> dict[str, object]:
        """The error, after the lines of the bundle that led to it."""
        stack = traceback.extract_tb(error.__traceback__)
        frames = [frame for frame in stack if Path(frame.filename).parent == self._file.parent]
        lines = [f"{Path(frame.filename).name}:{frame.lineno}: {frame.line}" for frame in frames]
        message = f"{type(error).__name__}: {error}"
        own = [frame.lineno for frame in frames if Path(frame.filename) == self._file]
        return {
            "error": "\n".join([*lines, message]).encode(errors="replace").decode(),
            "message": message,
            "line": own[-1] if own else None,
        }


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().cpu().clone(memory_format=torch.contiguous_format)


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list):
        return [_mapped(change, item) for item in value]
    return None if value is None else change(value)


def _named(results: tuple[object, ...], names: list[str]) -> list[tuple[str, Any]]:
    """A list gives `NAME[0]`, `NAME[1]` and so on, and None gives nothing."""
    if len(results) != len(names):
        raise ValueError(f"forward returned {len(results)} values instead of {len(names)}")
    named = []
    for name, result in zip(names, results, strict=True):
        if isinstance(result, list):
            named += [(f"{name}[{at}]", item) for at, item in enumerate(result)]
        elif result is not None:
            named.append((name, result))
    return named


def _by_name(results: list[tuple[str, Any]]) -> dict[str, torch.Tensor]:
    outputs: dict[str, torch.Tensor] = {}
    for name, tensor in results:
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"output {name!r} is a {type(tensor).__name__} instead of a tensor")
        # safetensors refuses views, and tensors that share memory.
        copy = _copy(tensor)
        if name in outputs:
            # A graph may list one value twice among its outputs.
            torch.testing.assert_close(copy, outputs[name], rtol=0, atol=0, equal_nan=True)
        outputs[name] = copy
    return outputs


def main() -> None:
    # A bundle promises to need none of these, and None makes importing them fail.
    barred = ["onnx", "onnxruntime", "unonnx"]
    barred += [name for name in sys.modules if name.partition(".")[0] in barred]
    sys.modules.update(dict.fromkeys(barred))  # type: ignore[arg-type]
    sys.dont_write_bytecode = True
    # On a GPU, convolutions would otherwise keep only 10 bits, and differ from run to run.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
    # Products of 16-bit floats would be summed in 16 bits, which the CPU doesn't do either.
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    session = Session()
    # The bundle may print or read, so the conversation gets the real streams to itself.
    with os.fdopen(os.dup(0), "rb") as requests, os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        with suppress(EOFError):
            while True:
                pickle.dump(session.answer(pickle.load(requests)), answers)
                answers.flush()


if __name__ == "__main__":
    main()
