"""Carry the changes to a quantised file's float form over to the file itself."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from unonnx.codegen.frontend.dequantizing import arrays
from unonnx.codegen.frontend.dequantizing.codings import Coding
from unonnx.codegen.frontend.dequantizing.model import widen
from unonnx.codegen.frontend.loading import model_nodes
from unonnx.codegen.ir.dtypes import INT32, Array
from unonnx.errors import UsageError
from unonnx.report import Requantized
from unonnx.updating import rounding, steps
from unonnx.updating.steps import Step
from unonnx.updating.tensors import Address, FileTensors

Codings = Mapping[str, list[Coding]]


def requantize(floats: FileTensors, codings: Codings, file: FileTensors) -> dict[str, float]:
    """Returns the largest step between two codes, for each weight that was rounded."""
    rounder, largest = _Rounder(file), dict[str, float]()
    for address, entry in floats.changed.items():
        if address.name not in codings:
            file.put(address._asdict(), entry.load())
    # A bias comes last, since its scale follows its weight's.
    pairs = [(name, coding) for name, each in codings.items() for coding in each]
    for name, coding in sorted(pairs, key=lambda pair: rounder.is_bias(pair[1])):
        if Address(name) in floats.changed or rounder.must_follow(coding):
            weight = floats.get({"name": name}).astype(np.float32)
            try:
                step = rounder.put(weight.T if coding.is_transposed else weight, coding)
            except (steps.FixedSize, ValueError):
                raise UsageError(f"The file's packed codes fix the size of {name!r}.") from None
            largest[name] = max(step, largest.get(name, 0))
    return largest


def rounding_error(
    floats: FileTensors, largest_steps: Mapping[str, float], written: Path, scratch: Path
) -> Requantized:
    """Widens the written file anew, so that a weight which didn't arrive can't go unseen."""
    scratch.mkdir()
    again = FileTensors(widen(written, scratch).file, scratch / "unused")
    errors = {}
    for name, step in largest_steps.items():
        wanted = floats.get({"name": name}).astype(np.float32)
        error = again.original(Address(name)).astype(np.float32) - wanted
        # A scale of 16 bits is itself rounded.
        if (np.abs(error) > step + 2**-7 * np.abs(wanted)).any():
            raise UsageError(
                f"{name!r} can't be quantised again: the file shares its codes or its scale with "
                "another tensor. Keep it frozen, or quantise a float model anew."
            )
        errors[name] = float(np.linalg.norm(error) / (np.linalg.norm(wanted) or 1))
    # A bias near 0 is far off for its own size, though not for that of the sums that it joins.
    matrices = [name for name in errors if again.original(Address(name)).ndim > 1]
    worst = max(matrices or errors, key=errors.__getitem__)
    return Requantized(tensors=len(errors), worst=worst, rms_relative=errors[worst])


def _name(trace: Step) -> str:
    return str(steps.reads(trace)[0]["name"])


class _Rounder:
    def __init__(self, file: FileTensors) -> None:
        self._file = file
        nodes = list(model_nodes(file.model))
        self._readers = Counter(name for node in nodes for name in node.input)
        scales = {n.output[0]: n.input[1] for n in nodes if n.op_type == "DequantizeLinear"}
        # Runtimes fuse such a layer, and then take its bias to be in the scale of the sums.
        self._weight_scales = {
            scales[node.input[2]]: scales[node.input[1]]
            for node in nodes
            if node.op_type in ("Conv", "ConvTranspose", "Gemm") and len(node.input) > 2
            if node.input[1] in scales and node.input[2] in scales
        }

    def is_bias(self, coding: Coding) -> bool:
        return steps.dtypes_of(coding.codes)[0] == INT32

    def must_follow(self, coding: Coding) -> bool:
        return self.is_bias(coding) and self._followed(coding) in self._file.changed

    def put(self, weight: Array, coding: Coding) -> float:
        if self.is_bias(coding):
            return self._put_bias(weight, coding)
        stored, bits = steps.evaluate(coding.codes, self._file.get_original), coding.packed_bits
        old = arrays.unpacked(stored, bits) if bits else stored
        dtype = np.dtype(coding.rounded_to or stored.dtype)
        shown = old[:0] if coding.rounded_to else old
        scheme = rounding.scheme_of(shown, dtype, bits, coding.axis, coding.block_size)
        scale, zero_point = self._put_parameters(weight, coding, scheme)
        codes = (
            weight if coding.rounded_to else rounding.codes_of(weight, scheme, scale, zero_point)
        )
        codes = rounding.packed_into(stored, codes, bits) if bits else codes.astype(stored.dtype)
        steps.undo(coding.codes, codes, self._file)
        step = float(np.abs(scale.astype(np.float32)).max())
        return step if scheme.is_integer else step * scheme.high / 4

    def _put_parameters(
        self, weight: Array, coding: Coding, scheme: rounding.Scheme
    ) -> tuple[Array, Array]:
        original, bits = self._file.get_original, coding.packed_bits
        if Address(_name(coding.scale)) not in self._file.stored:
            raise UsageError(
                f"The scale of {_name(coding.codes)!r} is merged with its input's, so it can't be "
                "quantised again. Keep it frozen, or quantise a float model anew."
            )
        scale = steps.evaluate(coding.scale, original)
        if coding.zero_point is None:
            middle = np.array(2 ** (bits - 1) if bits else 0)
            scale, zero = rounding.new_parameters(weight, scheme, scale, middle, may_shift=False)
        else:
            zero = stored = steps.evaluate(coding.zero_point, original)
            if is_packed := bool(bits) and stored.dtype == np.uint8:
                zero = arrays.unpacked(stored, bits)[..., : scale.shape[-1]]
            # Optimisers store equal zero points once.
            is_own = self._readers[_name(coding.zero_point)] <= self._readers[_name(coding.scale)]
            may_shift = is_own and not rounding.is_symmetric(zero, scheme)
            is_per_tensor = zero.size == 1 and scale.size > 1
            scale, zero = rounding.new_parameters(
                weight, scheme, scale, zero, may_shift and not is_per_tensor
            )
            if is_packed:
                steps.undo(coding.zero_point, rounding.packed_into(stored, zero, bits), self._file)
            elif not is_per_tensor:
                shaped = zero.reshape(stored.shape) if zero.size == stored.size else zero
                steps.undo(coding.zero_point, shaped, self._file)
        steps.undo(coding.scale, scale, self._file)
        return scale, zero

    def _followed(self, coding: Coding) -> Address:
        scale = _name(coding.scale)
        return Address(scale if coding.factor is not None else self._weight_scales.get(scale, ""))

    def _put_bias(self, bias: Array, coding: Coding) -> float:
        scale = steps.evaluate(coding.scale, self._file.get)
        if coding.factor is not None:
            scale = scale.reshape(-1) * np.float32(coding.factor)
        elif (followed := self._followed(coding)) in self._file.changed:
            old = steps.evaluate(coding.scale, self._file.get_original)
            of_input = old.flat[0] / self._file.original(followed).flat[0]
            scale = np.asarray(self._file.get(followed._asdict()) * of_input, old.dtype)
            scale = scale.reshape(old.shape if scale.size == old.size else -1)
            steps.undo(coding.scale, scale, self._file)
            if coding.zero_point and scale.size != old.size:
                steps.undo(coding.zero_point, np.zeros(scale.shape, INT32), self._file)
        scheme = rounding.scheme_of(bias, INT32, 0, axis=coding.axis, block_size=0)
        scheme = replace(scheme, axis=0) if bias.ndim == 1 else scheme
        codes = rounding.codes_of(bias, scheme, scale, np.array(0))
        steps.undo(coding.codes, codes.astype(INT32), self._file)
        return float(np.abs(scale).max())
