"""Runs the original model, to say what the right outputs are."""

import ctypes
from pathlib import Path
from typing import Literal, Protocol

import ml_dtypes
import numpy as np
import onnx
import onnxruntime

from unonnx.validation import NotRun
from unonnx.validation.tensors import Array, Tensors, contiguous


class ReferenceFailed(Exception):
    """The reference can't run the model on these inputs."""


class Reference(Protocol):
    @property
    def name(self) -> Literal["onnxruntime", "onnx.reference"]: ...

    def run(self, inputs: Tensors) -> Tensors: ...


def load_reference(model: Path) -> Reference:
    # Neither library's exceptions have a common base.
    try:
        return _OnnxRuntime(model)
    except Exception as first:
        try:
            return _OnnxReference(model)
        except Exception as second:
            raise NotRun(
                f"No reference can load the model.\nonnxruntime: {first}\nonnx.reference: {second}"
            ) from None


def load_part(part: onnx.ModelProto, like: Reference) -> Reference:
    """A piece of the model, in the library that runs the whole."""
    try:
        if like.name == "onnxruntime":
            return _OnnxRuntime(part.SerializeToString())
        return _OnnxReference(part)
    except Exception as error:
        raise ReferenceFailed(str(error).strip()) from None


def load_optimized(model: Path) -> Reference | None:
    """onnxruntime as people deploy it. It shows noise and speed, but never says what is right."""
    try:
        return _OnnxRuntime(model, optimize=True)
    except Exception:
        return None


class _OnnxRuntime:
    name: Literal["onnxruntime"] = "onnxruntime"

    def __init__(self, model: Path | bytes, optimize: bool = False) -> None:
        options = onnxruntime.SessionOptions()
        if not optimize:
            # Its rewrites change results, and have been seen to get a quantised model wrong.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # Spinning threads would take the processor from the bundle, which runs next.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 4
        options.add_session_config_entry("session.load_model_format", "ONNX")
        self._session = onnxruntime.InferenceSession(
            model, options, providers=["CPUExecutionProvider"]
        )
        self._outputs = list(dict.fromkeys(output.name for output in self._session.get_outputs()))

    def run(self, inputs: Tensors) -> Tensors:
        try:
            values = self._session.run_with_ort_values(
                self._outputs, {name: _to_ort(array) for name, array in inputs.items()}
            )
            return dict(zip(self._outputs, map(_from_ort, values), strict=True))
        except Exception as error:
            raise ReferenceFailed(str(error).strip()) from None


# onnxruntime doesn't know NumPy's bfloat16, so those tensors cross as raw memory.
def _to_ort(array: Array) -> onnxruntime.OrtValue:
    array = contiguous(array)
    if array.dtype == ml_dtypes.bfloat16:
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(
            array.view(np.uint16), onnx.TensorProto.BFLOAT16
        )
    return onnxruntime.OrtValue.ortvalue_from_numpy(array)


def _from_ort(value: onnxruntime.OrtValue) -> Array:
    if value.element_type() == onnx.TensorProto.BFLOAT16:
        data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
        return np.frombuffer(data, ml_dtypes.bfloat16).reshape(value.shape())
    return np.array(value.numpy())


class _OnnxReference:
    """Slow, and wrong on some old opsets, so it is only for what onnxruntime can't load."""

    name: Literal["onnx.reference"] = "onnx.reference"

    def __init__(self, model: Path | onnx.ModelProto) -> None:
        from onnx.reference import ReferenceEvaluator

        proto = onnx.load(model, format="protobuf") if isinstance(model, Path) else model
        self._evaluator = ReferenceEvaluator(proto)

    def run(self, inputs: Tensors) -> Tensors:
        try:
            with np.errstate(all="ignore"):
                values = self._evaluator.run(None, inputs)
        except Exception as error:
            raise ReferenceFailed(str(error).strip()) from None
        return dict(zip(self._evaluator.output_names, map(np.asarray, values), strict=True))
