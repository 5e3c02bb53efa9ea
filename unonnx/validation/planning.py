"""Which input sets a validation runs, and what they cover."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from unonnx.decoder import Decoder
from unonnx.report import Batch, Coverage, SkippedSet
from unonnx.validation.branches import Branches
from unonnx.validation.decoding import Decoding
from unonnx.validation.edges.batches import try_batch
from unonnx.validation.edges.conditions import try_conditions
from unonnx.validation.edges.containers import try_containers
from unonnx.validation.edges.features import try_features
from unonnx.validation.edges.sizes import Axes, try_sizes
from unonnx.validation.edges.trials import Trials
from unonnx.validation.edges.values import try_values
from unonnx.validation.errors import NotRun
from unonnx.validation.examples import example_sets
from unonnx.validation.input_sets import InputSet, generated_sets, given_sets, pinned_set
from unonnx.validation.reference import Reference, ReferenceFailed
from unonnx.validation.signature import Signature


@dataclass
class Plan:
    sets: list[InputSet]
    """The ordinary ones come first."""
    skipped: list[SkippedSet] = field(default_factory=list)
    branches: Branches | None = None
    notes: list[str] = field(default_factory=list)
    decoding: Decoding | None = None

    def coverage(self, proving: Iterable[InputSet]) -> Coverage:
        """A branch counts as covered only by a set that proves something."""
        coverage = Coverage(skipped=self.skipped)
        if branches := self.branches:
            whole = (each for each in proving if not each.samples)
            taken = {branch for each in whole for branch in branches.taken(each.inputs)}
            coverage.branches, coverage.branches_taken = len(branches.all), len(taken)
            coverage.untaken_branches = branches.untaken(taken)
        return coverage


def plan_sets(
    model: Path,
    signature: Signature,
    files: Sequence[Path],
    pins: Mapping[str, int],
    reference: Reference,
    batch: Batch | None,
    examples: Sequence[Path] = (),
    decoder: Decoder | None = None,
) -> Plan:
    plan = Plan(given_sets(files, signature, reference))
    plan.sets += example_sets(examples, signature, reference, plan.notes)
    if decoder and not signature.is_random:
        try:
            plan.decoding = Decoding(model, decoder, signature, reference)
        except ReferenceFailed as failure:
            plan.notes.append(f"`step` wasn't checked: {reference.name} can't decode. {failure}")
    passes = plan.decoding.passes if plan.decoding else []
    is_generated = not files
    if files:
        try:
            plan.sets += [pinned_set(plan.sets[0], signature, pins, reference)] if pins else []
        except ReferenceFailed as failure:
            plan.notes.append(
                f"The pinned sizes weren't run: {reference.name} rejects them. {failure}"
            )
    else:
        try:
            # First, since the edges start from the first set and its shapes follow the pins.
            plan.sets[:0] = generated_sets(signature, pins, reference)
        except NotRun:
            plan.sets = plan.sets or [replace(each, edge=None) for each in reversed(passes)]
            if not plan.sets:
                raise
            is_generated = False
    if signature.risks.has_branches:
        try:
            plan.branches = Branches(model, reference)
        except ReferenceFailed:
            plan.notes.append("It couldn't be told which of the model's branches the inputs take.")
    trials = Trials(signature, pins, reference, tuple(plan.sets))
    if batch and batch.is_free:
        try_batch(trials, batch)
    if signature.pipeline:
        try_features(trials, signature.pipeline)
    if is_generated:
        axes = Axes(trials)
        encoded = [each.past for each in decoder.cache if not each.grows] if decoder else []
        try_sizes(trials, axes, encoded)
        try_values(trials)
        try_containers(trials)
        if plan.branches:
            try_conditions(trials, axes, plan.branches)
    for each in passes:
        trials.keep("decoding", each.name, each)
    plan.sets += trials.sets
    plan.skipped = trials.skipped
    return plan
