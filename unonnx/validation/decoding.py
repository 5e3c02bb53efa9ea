"""A decoder's prompt and cached steps. Both sides are fed the tokens that the reference picks."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from unonnx.decoder import Decoder, Role
from unonnx.report import ROUNDING_LEEWAYS, InputSetResult, Leeway, OutputResult, Report
from unonnx.validation.compare import compare, compare_output, differs
from unonnx.validation.distances import MOST_DISTANCE, from_unrounded, gap_between
from unonnx.validation.input_sets import InputSet
from unonnx.validation.noise import nudged
from unonnx.validation.reference import Reference, ReferenceFailed
from unonnx.validation.signature import Signature
from unonnx.validation.tensors import Array, Tensors
from unonnx.validation.unrounded import unrounded

_PROMPT, _STEPS, _ENCODED = 5, 7, 6
_PADDING = 2
_SLACK = 4
# In units of the last place: about what the sums of two right implementations differ by.
_NUDGE = 64
_LOGITS = "step.logits"


class Decoding:
    """The reference's run. Making one raises ReferenceFailed."""

    def __init__(
        self, model: Path, decoder: Decoder, signature: Signature, reference: Reference
    ) -> None:
        self._model, self._decoder, self._reference = model, decoder, reference
        self._inputs = {decoder.inputs[each.name]: each for each in signature.inputs}
        self._given = self._draw()
        passes = list(self._passes(reference))
        self.passes = [
            replace(passes[0], name="a prompt"),
            replace(passes[-1], name="a cached step"),
        ]
        """Two of its calls, for `forward`. Unlike `step`, that can be followed layer by layer."""
        self.steps = InputSet(
            f"step, on a prompt and {_STEPS} more tokens",
            0,
            {f"step.{name}": array for name, array in self._given.items()},
            {_LOGITS: self._last_logits(passes)},
            sum(each.seconds for each in passes),
            edge="decoding",
        )

    def _sizes(self, role: Role, *usual: int) -> list[int]:
        """What the file fixes stays."""
        axes = self._inputs[role].axes or usual
        return [own if isinstance(own, int) else n for own, n in zip(axes, usual, strict=True)]

    def _draw(self) -> Tensors:
        random, (batch, _) = np.random.default_rng(0), self._sizes("input_ids", 2, 1)
        mask = np.ones((batch, _PROMPT + _STEPS), np.int64)
        if self._decoder.padding != "none" and batch > 1:
            mask[0, :_PADDING] = 0
        ids = random.integers(self._decoder.vocabulary, size=(batch, _PROMPT), dtype=np.int64)
        given: Tensors = {"input_ids": ids, "attention_mask": mask}
        if states := self._inputs.get("encoder_hidden_states"):
            shape = self._sizes("encoder_hidden_states", batch, _ENCODED, 1)
            given["encoder_hidden_states"] = random.normal(size=shape).astype(states.dtype)
            if "encoder_attention_mask" in self._inputs:
                given["encoder_attention_mask"] = np.ones(shape[:2], np.int64)
                given["encoder_attention_mask"][-1, -1] = shape[1] == 1
        return given

    def _first_cache(self) -> Tensors:
        cache, dtype = {}, self._inputs["past"].dtype
        for tensor in self._decoder.cache:
            shape = list(tensor.shape)
            if tensor.batch_axis is not None:
                shape[tensor.batch_axis] *= len(self._given["input_ids"])
            if not tensor.grows and tensor.length_axis is not None:
                shape[tensor.length_axis] = self._given["encoder_hidden_states"].shape[1]
            cache[tensor.past] = np.zeros(shape, dtype)
        return cache

    def _passes(self, reference: Reference, nudge: int = 0) -> Iterator[InputSet]:
        """The first time round, this picks the tokens that follow the prompt."""
        tokens, cache, start = self._given["input_ids"], self._first_cache(), 0
        if "next_ids" in self._given:
            tokens = np.concatenate([tokens, self._given["next_ids"]], axis=1)
        first_end = 1 if self._decoder.stepwise == "always" else _PROMPT
        for end in range(first_end, _PROMPT + _STEPS + 1):
            inputs = self._feeds(tokens[:, start:end], start, cache)
            outputs = reference.run(inputs)
            done = InputSet("", 0, inputs, outputs, reference.seconds, edge="decoding")
            yield done
            if end == tokens.shape[1] < _PROMPT + _STEPS:
                logits = self._last_of(done)[:, : self._decoder.vocabulary].astype(np.float32)
                tokens = np.column_stack([tokens, logits.argmax(axis=1)])
            for tensor in self._decoder.cache:
                present = outputs[tensor.present] if tensor.grows or not start else None
                if present is not None:
                    cache[tensor.past] = nudged(present, end, nudge, _NUDGE) if nudge else present
            start = end
        self._given["next_ids"] = np.ascontiguousarray(tokens[:, _PROMPT:], np.int64)

    def _feeds(self, ids: Array, start: int, cache: Tensors) -> Tensors:
        end = start + ids.shape[1]
        mask = self._given["attention_mask"][:, :end]
        if self._decoder.padding == "counted" and not start:
            counts = mask.sum(axis=1)
            ids = np.stack([np.roll(row, n) for row, n in zip(ids, counts, strict=True)])
            mask = mask[:, ::-1]
        made = self._given | {
            "input_ids": ids,
            "attention_mask": mask,
            "position_ids": np.maximum(mask.cumsum(axis=1) - 1, 0)[:, start:],
            "cache_position": np.arange(start, end),
        }
        if flag := self._inputs.get("use_cache"):
            made["use_cache"] = np.full([1] * len(flag.axes or ()), start > 0)
        return {
            name: cache[name] if role == "past" else made[role].astype(self._inputs[role].dtype)
            for name, role in self._decoder.inputs.items()
        }

    def _last_of(self, done: InputSet) -> Array:
        logits = done.expected[self._decoder.logits]
        if self._decoder.padding != "counted":
            return logits[:, -1]
        counts = done.inputs[self._inputs["attention_mask"].name].sum(axis=1).astype(np.int64)
        last: Array = logits[np.arange(len(logits)), np.minimum(counts, logits.shape[1]) - 1]
        return last

    def _last_logits(self, passes: Sequence[InputSet]) -> Array:
        return np.stack([self._last_of(each) for each in passes[-1 - _STEPS :]], axis=1)

    def _logits_of(self, reference: Reference, nudge: int = 0) -> Array:
        return self._last_logits(list(self._passes(reference, nudge)))

    def settle(self, steps: InputSetResult, actual: Tensors, report: Report) -> None:
        """Revise a result that differs. `report` has those of all other sets."""
        reference, expected = self._reference, self.steps.expected[_LOGITS]
        if not differs(steps) or steps.outputs[0].errors is None:
            return
        if kinds := {k for run in report.input_sets for k in run.leeway if k in ROUNDING_LEEWAYS}:
            with suppress(ReferenceFailed):
                reference = unrounded(self._model, self._reference)
                expected = self._logits_of(reference)
                self._hold_to_unrounded(steps, expected, actual[_LOGITS], kinds, report)
        if differs(steps):
            error = _error(compare("", expected, actual[_LOGITS]))
            if error <= _SLACK * self._drift(reference, expected, report.input_sets):
                steps.set_aside = (
                    "the model amplifies rounding, and `step` is off by no more than that"
                )
                steps.outputs[0].verdict = "inconclusive"

    def _hold_to_unrounded(
        self, steps: InputSetResult, exact: Array, actual: Array, kinds: set[Leeway], report: Report
    ) -> None:
        """onnxruntime's own rounding would hide a fault of several percent."""
        (output,), gap = steps.outputs, gap_between(exact, actual)
        leeway: Leeway = "accuracy_level"
        if compare_output("", exact, actual, report).verdict != "match":
            if (leeway := "bfloat16_kernel") not in kinds or gap.distance > MOST_DISTANCE:
                return
            alike = self._logits_of(unrounded(self._model, self._reference, as_torch_rounds=True))
            if not gap.is_within(_SLACK, gap_between(exact, alike)):
                return
        steps.method, steps.leeway = "layer_by_layer", [leeway]
        output.verdict = "match"
        output.reason = (
            f"{output.reason}, but is as near to the unrounded result as rounding allows"
        )
        output.unrounded = from_unrounded(exact, self.steps.expected[_LOGITS], actual)

    def _drift(
        self, reference: Reference, expected: Array, others: Sequence[InputSetResult]
    ) -> float:
        """A model that rounds its activations drifts, since each side keeps its own cache.

        This is how far `forward` is off, or the reference from itself.
        """
        proved = (output for run in others if not differs(run) for output in run.outputs)
        gaps = [out for out in proved if out.name == self._decoder.logits and not out.unrounded]
        for sign in (1, -1):
            with suppress(ReferenceFailed):
                gaps.append(compare("", expected, self._logits_of(reference, sign)))
        return max(filter(math.isfinite, map(_error, filter(_is_off, gaps))), default=0)


def _is_off(output: OutputResult) -> bool:
    return bool(output.errors and output.errors.elements_out_of_tolerance)


def _error(output: OutputResult) -> float:
    errors = output.errors
    if errors is None or errors.nonfinite_mismatches or errors.rms_relative is None:
        return math.inf
    return errors.rms_relative
