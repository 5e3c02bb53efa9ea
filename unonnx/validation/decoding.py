"""A decoder's prompt and cached steps. Both sides are fed the tokens that the reference picks."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from unonnx.decoder import Decoder, Role
from unonnx.report import InputSetResult, OutputResult
from unonnx.validation.compare import compare, differs
from unonnx.validation.input_sets import InputSet
from unonnx.validation.noise import nudged
from unonnx.validation.reference import Reference, ReferenceFailed
from unonnx.validation.signature import Signature
from unonnx.validation.tensors import Array, Tensors

_PROMPT, _STEPS, _ENCODED = 5, 7, 6
_PADDING = 2
_SLACK = 4
# In units of the last place: about what the sums of two right implementations differ by.
_NUDGE = 64
_LOGITS = "step.logits"


class Decoding:
    """The reference's run. Making one raises ReferenceFailed."""

    def __init__(self, decoder: Decoder, signature: Signature, reference: Reference) -> None:
        self._decoder, self._reference = decoder, reference
        self._inputs = {decoder.inputs[each.name]: each for each in signature.inputs}
        self._given = self._draw()
        passes = list(self._passes())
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

    def _passes(self, nudge: int = 0) -> Iterator[InputSet]:
        """The first time round, this picks the tokens that follow the prompt."""
        tokens, cache, start = self._given["input_ids"], self._first_cache(), 0
        if "next_ids" in self._given:
            tokens = np.concatenate([tokens, self._given["next_ids"]], axis=1)
        first_end = 1 if self._decoder.stepwise == "always" else _PROMPT
        for end in range(first_end, _PROMPT + _STEPS + 1):
            inputs = self._feeds(tokens[:, start:end], start, cache)
            outputs = self._reference.run(inputs)
            done = InputSet("", 0, inputs, outputs, self._reference.seconds, edge="decoding")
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

    def excuse_amplified(self, steps: InputSetResult, others: Sequence[InputSetResult]) -> None:
        """A model that rounds its activations drifts, since each side keeps its own cache.

        Then `step` is only held to be as near as `forward` is, or the reference to itself.
        """
        if not differs(steps):
            return
        proved = (output for run in others if not differs(run) for output in run.outputs)
        logits = [output for output in proved if output.name == self._decoder.logits]
        drifts = [_error(each) for each in logits if _is_off(each)]
        for sign in (1, -1):
            with suppress(ReferenceFailed):
                moved = self._last_logits(list(self._passes(sign)))
                itself = compare("", self.steps.expected[_LOGITS], moved)
                drifts += [_error(itself)] * _is_off(itself)
        (output,) = steps.outputs
        if _error(output) <= _SLACK * max(filter(math.isfinite, drifts), default=0):
            steps.set_aside = "the model amplifies rounding, and `step` is off by no more than that"
            output.verdict = "inconclusive"


def _is_off(output: OutputResult) -> bool:
    return bool(output.errors and output.errors.elements_out_of_tolerance)


def _error(output: OutputResult) -> float:
    errors = output.errors
    if errors is None or errors.nonfinite_mismatches or errors.rms_relative is None:
        return math.inf
    return errors.rms_relative
