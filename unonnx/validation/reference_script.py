"""Runs ONNX models for `reference.py`. This is a script, and imports nothing of unonnx."""

import ctypes
import os
import pickle
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count, takewhile
from typing import Any

# onnxruntime reports its use to Microsoft unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import ml_dtypes
import numpy as np
import onnxruntime
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]
Model = Callable[[Tensors], Tensors]

_BFLOAT16 = 16  # onnx.TensorProto's, which takes long to import.


class Session:
    def __init__(self) -> None:
        self._models: dict[int, Model] = {}

    def answer(self, request: dict[str, Any]) -> dict[str, object]:
        for key in request.pop("forget"):
            self._models.pop(key, None)
        try:
            return dict(getattr(self, request.pop("action"))(**request))
        except MemoryError as error:
            return {"error": f"MemoryError: {error}"}
        except Exception as error:  # Neither library's exceptions have a common base.
            return {"error": str(error).strip()}

    def load(
        self, key: int, source: str | bytes, folder: str, library: str, **settings: Any
    ) -> dict[str, object]:
        if library == "onnxruntime":
            self._models[key] = _in_onnxruntime(source, folder, **settings)
        else:
            self._models[key] = _in_onnx_reference(source, folder)
        return {"version": onnxruntime.__version__}

    def run(self, key: int, inputs: Tensors, most_elements: int) -> dict[str, object]:
        start = time.perf_counter()
        outputs = self._models[key](inputs)
        seconds = time.perf_counter() - start
        if (total := sum(array.size for array in outputs.values())) > most_elements:
            return {"too_many_elements": total}
        return {"outputs": outputs, "seconds": seconds}


def _in_onnxruntime(
    source: str | bytes, folder: str, optimize: bool, threads: int, coding: dict[str, Any] | None
) -> Model:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    if not optimize:
        # Its rewrites change results, and have been seen to get a quantised model wrong.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Spinning threads would take the processor from the bundle, which runs next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4
    options.add_session_config_entry("session.load_model_format", "ONNX")
    if isinstance(source, bytes):
        setting = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(setting, folder)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = list(dict.fromkeys(output.name for output in session.get_outputs()))

    def run(inputs: Tensors) -> Tensors:
        given = {name: _to_ort(array) for name, array in inputs.items()}
        values = session.run_with_ort_values(names, given)
        return dict(zip(names, map(_from_ort, values), strict=True))

    if coding:
        return _numbered(session, names, **coding)
    if all(each.type.startswith("tensor") for each in session.get_inputs() + session.get_outputs()):
        return run
    return lambda inputs: _flattened(names, session.run(names, _packed(inputs, _kinds(session))))


def _kinds(session: onnxruntime.InferenceSession) -> dict[str, str]:
    return {entry.name: entry.type for entry in session.get_inputs()}


def _packed(tensors: Tensors, kinds: dict[str, str]) -> dict[str, Any]:
    """A sequence crosses as `NAME[0]`, `NAME[1]` and so on, and an empty optional not at all."""
    packed: dict[str, Any] = {}
    for name, kind in kinds.items():
        keys = takewhile(tensors.__contains__, (f"{name}[{at}]" for at in count()))
        if "seq(" in kind:
            items = [np.asarray(tensors[key], order="C") for key in keys]
            packed[name] = items if items or kind.startswith("seq(") else None
        else:
            packed[name] = tensors.get(name)
    return packed


def _flattened(names: list[str], values: list[Any]) -> Tensors:
    tensors: Tensors = {}
    for name, value in zip(names, values, strict=True):
        if isinstance(value, list):
            tensors |= {f"{name}[{at}]": np.array(item) for at, item in enumerate(value)}
        elif value is not None:
            tensors[name] = np.array(value)
    return tensors


def _numbered(
    session: onnxruntime.InferenceSession,
    names: list[str],
    categories: tuple[str, ...],
    classes: tuple[str, ...],
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    map_keys: dict[str, list[int | str]],
) -> Model:
    """Strings cross as their positions in the lists, and maps as the rows of a matrix."""
    unknown = "?" + max(categories, key=len, default="")
    words = np.array([*categories, unknown], object)
    position = np.vectorize({word: at for at, word in enumerate(classes)}.get, [np.int64])

    def run(given: Tensors) -> Tensors:
        strings = {
            name: np.asarray(words[given[name].clip(-1, len(categories))], object)
            for name in inputs
        }
        values = session.run(names, _packed(given | strings, _kinds(session)))
        results = dict(zip(names, values, strict=True))
        for name, keys in map_keys.items():
            rows = [[row[key] for key in keys] for row in results[name]]
            results[name] = np.array(rows, np.float32).reshape(-1, len(keys))
        results |= {name: position(results[name], -1) for name in outputs}
        return _flattened(list(results), list(results.values()))

    return run


# onnxruntime doesn't know NumPy's bfloat16, so those tensors cross as raw memory.
def _to_ort(array: NDArray[Any]) -> onnxruntime.OrtValue:
    array = np.asarray(array, order="C")
    if array.dtype == ml_dtypes.bfloat16:
        raw = array.view(np.uint16)
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(raw, _BFLOAT16)
    return onnxruntime.OrtValue.ortvalue_from_numpy(array)


def _from_ort(value: onnxruntime.OrtValue) -> NDArray[Any]:
    if value.element_type() == _BFLOAT16:
        data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
        return np.frombuffer(data, ml_dtypes.bfloat16).reshape(value.shape())
    return np.array(value.numpy())  # A copy, since an output may lie in an input's memory.


def _read_external_data(message: Any, folder: str) -> None:
    """onnx's own loader refuses a file with several hard links, as caches make them."""
    if message.DESCRIPTOR.name != "TensorProto":
        for field, value in message.ListFields():
            if field.message_type:
                for part in [value] if hasattr(value, "ListFields") else value:
                    _read_external_data(part, folder)
    elif message.data_location == message.EXTERNAL:
        place = {entry.key: entry.value for entry in message.external_data}
        with open(os.path.join(folder, place["location"]), "rb") as file:
            file.seek(int(place.get("offset", 0)))
            message.raw_data = file.read(int(place.get("length", 0)) or None)
        message.ClearField("external_data")
        message.ClearField("data_location")


def _in_onnx_reference(source: str | bytes, folder: str) -> Model:
    import onnx
    from onnx.reference import ReferenceEvaluator

    if isinstance(source, bytes):
        proto = onnx.load_from_string(source)
    else:
        proto = onnx.load(source, format="protobuf", load_external_data=False)
    _read_external_data(proto, folder)
    evaluator = ReferenceEvaluator(proto)

    def kind_of(declared: onnx.TypeProto) -> str:
        """As onnxruntime spells it, as far as `_packed` looks."""
        if declared.HasField("optional_type"):
            return f"optional({kind_of(declared.optional_type.elem_type)})"
        return "seq(tensor)" if declared.HasField("sequence_type") else "tensor"

    stored = {tensor.name for tensor in proto.graph.initializer}
    given = (entry for entry in proto.graph.input if entry.name not in stored)
    kinds = {entry.name: kind_of(entry.type) for entry in given}

    def run(inputs: Tensors) -> Tensors:
        with np.errstate(all="ignore"):
            values = evaluator.run(None, _packed(inputs, kinds))
        return _flattened(evaluator.output_names, list(values))

    return run


def main() -> None:
    session = Session()
    # The libraries print, so the answers get the real stdout to themselves.
    with os.fdopen(0, "rb") as requests, os.fdopen(os.dup(1), "wb") as answers, suppress(EOFError):
        os.dup2(2, 1)
        while True:
            pickle.dump(session.answer(pickle.load(requests)), answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()


if __name__ == "__main__":
    main()
