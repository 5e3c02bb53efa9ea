"""Has the reference redo one recorded run of the bundle.

A recorded value replaces the reference's only once it has been checked. The outputs are checked
last in the same way, so code without probes is covered by whichever check comes after it.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Literal

import numpy as np
import onnx

from unonnx.codegen.source.source_map import Probe
from unonnx.report import Edge, LayerResult, Leeway, Place
from unonnx.validation.compare import is_close
from unonnx.validation.layers.draws import ImpossibleDraw, quantiles
from unonnx.validation.layers.flat_graph import FlatGraph, FlatNode, Part
from unonnx.validation.layers.forests import compared_inputs
from unonnx.validation.layers.journal import Journal, Recorded
from unonnx.validation.layers.judging import Judgement, judge
from unonnx.validation.layers.leeway import Range, leeway_taken, range_of
from unonnx.validation.layers.probed import ProbedSource, Sighting
from unonnx.validation.layers.undefined import (
    misread_operators,
    references_disagree,
    undefined_case,
)
from unonnx.validation.layers.unrolling import Unroller
from unonnx.validation.layers.unwritten import has_unwritten_rows
from unonnx.validation.noise import nudged_runs
from unonnx.validation.reference import Reference, ReferenceFailed
from unonnx.validation.signature import RANDOM_OPERATORS
from unonnx.validation.tensors import Array, Tensors, is_float, type_of

_NUDGE_PAIRS = 4
# A difference that is still there after this many steps isn't going to cancel out.
_MAX_SKIPPED = 12

Taking = Literal["draws", "everything", "what matches"]
"""Which recorded values the reference takes over. With "everything" it takes wrong ones too, so
that later steps show their own errors alone. With "what matches" it passes over those."""


@dataclass(frozen=True)
class Step:
    result: LayerResult
    covered_nodes: list[str]
    fusions: list[str]
    is_within_tolerance: bool
    """True for a step that fails only by adding more error than rounding does."""


@dataclass(frozen=True)
class Original:
    model: onnx.ModelProto
    folder: Path
    reference: Reference


class Replay:
    def __init__(
        self,
        original: Original,
        source: ProbedSource,
        journal: Journal,
        taking: Taking,
        is_half: bool,
        edge: Edge | None = None,
    ) -> None:
        self._is_half, self._edge = is_half, edge
        self._model, self._source, self._taking = original.model, source, taking
        self._flat = FlatGraph(original.model, original.folder, original.reference)
        self._misread = misread_operators(original.model, original.reference.name)
        self._sightings = source.sightings(journal)
        self._drawing: set[int] = set()
        self._skipped: set[int] = set()
        self._computed_by_bundle: set[str] = set()
        self._outputs: dict[str, str] = {}
        self.steps: list[Step] = []
        self.quantiles: dict[tuple[str, str], list[Array]] = defaultdict(list)
        self.draw_places: dict[str, Place] = {}
        self.first_nan: Step | None = None
        self.has_chance_nan = False
        """Whether a step was let off with any number for a 0 / 0."""
        self.has_unwritten_rows = any(map(has_unwritten_rows, original.model.graph.node))
        """Whether the reference's outputs may hold whatever its memory did, NaN included."""
        self.leeway: list[Leeway] = []
        """The kinds that steps needed to match."""
        self.undefined: str | None = None
        """On an edge set: where the run has no one right result, before any step went wrong."""
        self.failure: str | None = None
        """Why the reference couldn't follow the run to its end."""

    @property
    def wrong_steps(self) -> list[Step]:
        return [step for step in self.steps if step.result.verdict == "mismatch"]

    def follow(self, inputs: Tensors) -> None:
        for name, array in inputs.items():
            self._flat.know_array(name, array)
        graph = self._model.graph
        nodes = Unroller(self._model, self._flat).graph(graph, {n: n for n in inputs}, {})
        try:
            while True:
                node = next(nodes)
                if self._edge and not self.undefined and not self.wrong_steps:
                    self.undefined = undefined_case(node, self._edge, self._flat.value)
                if self._draws(node):
                    self._drawing.add(node.position)
                if node.position in self._drawing or self._taking != "draws":
                    self._check_node(node)
        except StopIteration as end:
            self._outputs = dict(zip((out.name for out in graph.output), end.value, strict=True))
        except (ReferenceFailed, ValueError) as error:
            # After a value of the wrong shape, a condition or a loop's results may not fit.
            self.failure = str(error)

    def outputs(self) -> Tensors | None:
        """What the reference makes of the values that it took over, if no draw is missing."""
        try:
            part = self._flat.part(list(self._outputs.values()))
            if self.failure or self._unseen_draw(part):
                return None
            values = part.run(part.inputs)
        except ReferenceFailed:
            return None
        return {name: values[flat] for name, flat in self._outputs.items()}

    def whole(self, names: list[str], is_rounded: bool = False) -> tuple[Part, Range | None]:
        """What leads to these outputs, and its leeway. Both know them by the model's names."""
        if self.failure is not None:
            raise ReferenceFailed(self.failure)
        wanted = [self._outputs[name] for name in names]

        def renamed(values: Tensors) -> Tensors:
            return {name: values[flat] for name, flat in zip(names, wanted, strict=True)}

        part = self._flat.part(wanted)
        leeway = range_of(self._flat, part, wanted, is_rounded)
        return (
            replace(part, run=lambda inputs: renamed(part.run(inputs))),
            leeway and Range(tuple(map(renamed, leeway.ends)), leeway.kinds),
        )

    def check_outputs(self, outputs: Tensors) -> None:
        try:
            for name, flat in self._outputs.items() if outputs else ():
                part = self._flat.part([flat])
                expected = part.run(part.inputs)[flat]
                judgement = self._judge(part, flat, expected, outputs[name], _variants(part))
                # An output that is a checked value, unchanged, is no step of its own.
                if part.nodes or judgement.verdict != "match":
                    self._add_step(name, self.place_of_output(name), part, judgement, ())
        except ReferenceFailed as error:
            self.failure = str(error)

    def place_of_output(self, name: str) -> Place:
        flat = self._outputs.get(name, "")
        if (maker := self._flat.makers.get(flat)) is None:
            return self._source.place_of_value(name, name, "")
        own_name = maker.output_names[list(maker.proto.output).index(flat)]
        return self._source.place_of_value(own_name, maker.name, maker.proto.op_type)

    def _draws(self, node: FlatNode) -> bool:
        if node.proto.op_type == "Dropout":
            training, ratio = self._operand(node, 2), self._operand(node, 1)
            return bool(training) and (ratio is None or bool(ratio))
        return _holds_draws(node.proto)

    def _operand(self, node: FlatNode, position: int) -> Array | None:
        names = node.proto.input
        return self._flat.value(names[position]) if any(names[position : position + 1]) else None

    def _take(self, name: str) -> tuple[Sighting, Probe] | None:
        queue = self._sightings.get(name)
        while queue:
            sighting, probe = queue.popleft()
            if not sighting.is_taken:
                sighting.is_taken = True
                return sighting, probe
        return None

    def _check_node(self, node: FlatNode) -> None:
        pairs = zip(node.proto.output, node.output_names, strict=True)
        seen = {flat: (name, *found) for flat, name in pairs if (found := self._take(name))}
        if not seen:
            return
        part = self._flat.part(list(seen))
        if sum(other.position in self._skipped for other in part.nodes) > _MAX_SKIPPED:
            raise ReferenceFailed("too many values in a row differ")
        expected = part.run(part.inputs)
        if not self._unseen_draw(part):
            for flat, (_, sighting, _) in seen.items():
                sighting.trade_for(partial(_is_close, expected[flat]))
        loaders = {
            flat: partial(
                _as_onnx_has_it, sighting.tensor, expected[flat].dtype, expected[flat].ndim
            )
            for flat, (_, sighting, _) in seen.items()
        }
        actual = {flat: load() for flat, load in loaders.items()}
        fits = all(type_of(actual[flat]) == type_of(expected[flat]) for flat in seen)
        is_draw = fits and node.position in self._drawing and not _has_subgraph(node.proto)
        of_draw = self._judge_draw(node, actual) if is_draw else None
        variants = _variants(part)
        for flat, (name, sighting, probe) in seen.items():
            place = self._source.place(
                probe, sighting.mark, sighting.pass_number, sighting.pass_count
            )
            judgement = of_draw or self._judge(part, flat, expected[flat], actual[flat], variants)
            if self._taking == "what matches" and judgement.verdict != "match":
                self._skipped.add(node.position)
                continue
            self._add_step(name, place, part, judgement, probe.fusions)
            if self.first_nan is None and np.isnan(actual[flat]).any():
                self.first_nan = self.steps[-1]
            if is_draw:
                self.draw_places[node.name] = place
            else:
                self._computed_by_bundle.add(flat)
            self._flat.know(flat, loaders[flat])

    def _judge_draw(self, node: FlatNode, actual: Tensors) -> Judgement:
        results = [actual.get(name) for name in node.proto.output]
        try:
            values = quantiles(node.proto, results, partial(self._operand, node))
        except ImpossibleDraw as error:
            return Judgement("mismatch", str(error))
        self.quantiles[node.name, node.proto.op_type].append(values)
        return Judgement("match", "is drawn at random")

    def _unseen_draw(self, part: Part) -> FlatNode | None:
        return next((node for node in part.nodes if node.position in self._drawing), None)

    def _judge(
        self,
        part: Part,
        name: str,
        expected: Array,
        actual: Array,
        variants: Callable[[], list[Tensors]],
    ) -> Judgement:
        draw = self._unseen_draw(part)
        if draw and (expected.dtype, expected.ndim) == (actual.dtype, actual.ndim):
            # Draws can decide a shape, unless the node that makes them comes last.
            is_last = name in draw.proto.output and not _has_subgraph(draw.proto)
            if expected.shape == actual.shape or not is_last:
                reason = f"depends on the random draws of {draw.name!r}, which can't be shared"
                return Judgement("inconclusive", reason)
        if type_of(expected) == type_of(actual):
            expected = self._without_chance_nan(name, expected, actual)
        plain = judge(expected, actual, list, self._is_half)
        if plain.verdict == "match":
            return plain
        if any(node.proto.op_type in self._misread for node in part.nodes):
            reason = "comes from an old opset, which onnx.reference gets wrong"
            return Judgement("inconclusive", reason, plain.errors)
        if kinds := leeway_taken(self._flat, part, name, actual, self._is_half):
            self.leeway += kinds
            return Judgement("match", "is another result that is right", plain.errors)
        judgement = judge(
            expected, actual, lambda: [variant[name] for variant in variants()], self._is_half
        )
        if (
            judgement.verdict == "mismatch"
            and self._edge
            and references_disagree(self._flat, part, name, actual)
        ):
            reason = (
                "is what onnx.reference gives for an empty operand, but not what onnxruntime does"
            )
            return Judgement("inconclusive", reason, judgement.errors)
        return judgement

    def _without_chance_nan(self, name: str, expected: Array, actual: Array) -> Array:
        """Rounding can leave the bundle with an exact 0 / 0 where the reference has two specks.

        Their quotient is arbitrary, so any number will do there. That holds only if the
        reference's own run has no NaN in this value, and if other elements are left to check.
        An edge set, which may have a single element, leaves that to the ordinary ones.
        """
        is_undefined = np.isnan(expected) & np.isfinite(actual)
        if not is_undefined.any() or (is_undefined.all() and not self._edge):
            return expected
        if np.isnan(self._flat.value(name, redoing=self._computed_by_bundle)).any():
            return expected
        self.has_chance_nan = True
        return np.where(is_undefined, actual, expected)

    def _add_step(
        self, value: str, place: Place, part: Part, judgement: Judgement, fusions: tuple[str, ...]
    ) -> None:
        if judgement.verdict != "match":
            # Code that was rewritten beyond recognition is likelier at fault than what follows it.
            names = (name for node in part.nodes for name in node.output_names)
            if edited := next(filter(self._source.was_edited_away, names), None):
                place = self._source.place_of_value(edited, place.node, place.operator)
        errors = judgement.errors
        result = LayerResult(
            **place.model_dump(),
            value=value,
            verdict=judgement.verdict,
            reason=judgement.reason,
            max_absolute=errors.max_absolute if errors else None,
            rms_relative=errors.rms_relative if errors else None,
        )
        covered = list(dict.fromkeys(node.name for node in part.nodes))
        is_within = errors is not None and not errors.elements_out_of_tolerance
        self.steps.append(Step(result, covered, list(dict.fromkeys(fusions)), is_within))


def _variants(part: Part) -> Callable[[], list[Tensors]]:
    kept = {name: part.inputs[name] for name in compared_inputs(part)}
    moved = {name: array for name, array in part.inputs.items() if name not in kept}
    return cache(lambda: list(nudged_runs(lambda x: part.run(x | kept), moved, _NUDGE_PAIRS)))


def _is_close(expected: Array, tensor: Recorded) -> bool:
    if math.prod(tensor.shape) != expected.size:
        return False
    actual = _as_onnx_has_it(tensor, expected.dtype, expected.ndim)
    return is_close(expected, actual)


def _as_onnx_has_it(tensor: Recorded, dtype: np.dtype[np.generic], rank: int) -> Array:
    """Burn has no rank 0, and either target may keep integers in a wider type, or as floats."""
    array = tensor.load()
    if rank == 0 and array.shape == (1,):
        array = array.reshape(())
    if array.dtype != dtype and not is_float(dtype):
        with np.errstate(invalid="ignore"):
            narrowed = array.astype(dtype)
        return narrowed if np.array_equal(narrowed, array) else array
    return array


def _has_subgraph(node: onnx.NodeProto) -> bool:
    return any(attribute.HasField("g") for attribute in node.attribute)


def _holds_draws(node: onnx.NodeProto) -> bool:
    inner = (inner for attribute in node.attribute for inner in attribute.g.node)
    is_dropout = node.op_type == "Dropout" and any(node.input[2:])
    return node.op_type in RANDOM_OPERATORS or is_dropout or any(map(_holds_draws, inner))
