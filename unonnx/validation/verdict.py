"""From the results of all runs to one verdict, its reason, and what to do next."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from unonnx.report import (
    Action,
    InputSetResult,
    Leeway,
    NextStep,
    OutputResult,
    Report,
    Verdict,
)
from unonnx.wording import some_of

_LEEWAYS: dict[Leeway, str] = {
    "accuracy_level": (
        "onnxruntime rounds the activations of MatMulNBits as its accuracy_level allows, and the "
        "bundle doesn't, so the bundle is the more exact of the two"
    ),
    "bfloat16_kernel": (
        "torch's 4-bit kernel rounds to bfloat16, as the accuracy_level of MatMulNBits allows, so "
        "those layers were held to a reference that rounds alike"
    ),
    "integer_resize": "a Resize of integers may round a pixel to either neighbouring level",
    "unsorted_top_k": "a TopK with sorted=0 may give its results in any order",
    "tied_votes": "the order in which a forest's votes are added decides between classes that tie",
    "unwritten_rows": "the bundle has zeros in attention's rows that onnxruntime leaves unwritten",
    "sigmoid_tail": "onnxruntime's Sigmoid is inexact near 0, where the bundle is the more exact",
}
_MAX_NAMED = 3


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str
    action: Action | None = None


def conclude(report: Report, is_as_generated: bool) -> None:
    """Fill in the outcome, from the input sets, the draws and the coverage."""
    runs = proving_runs(report.input_sets)
    decision = (
        _mismatch(report, runs)
        or _too_much_declined(report, is_as_generated)
        or _doubt(report, runs)
        or Decision("match", " ".join(_proof(report, runs)))
    )
    limits = _limits(report) if decision.verdict == "match" else ()
    report.verdict, report.reason = decision.verdict, " ".join([decision.reason, *limits])
    report.next_step = decision.action and NextStep(action=decision.action)
    if report.next_step and decision.action == "fix_source":
        found = report.divergence
        report.next_step.file = found.file if found else report.options.source_file(report.target)
        report.next_step.line = found.line if found else None
    if decision.verdict == "match":
        by_layer = any(run.method == "layer_by_layer" for run in runs)
        report.method = "layer_by_layer" if by_layer else "end_to_end"


def proving_runs(runs: Iterable[InputSetResult]) -> list[InputSetResult]:
    return [run for run in runs if run.declined is None and run.set_aside is None]


def is_unexplained(run: InputSetResult, output: OutputResult) -> bool:
    """It differs, and the layers neither excuse that nor find a fault."""
    is_different = output.actual != output.expected or bool(
        output.errors and output.errors.elements_out_of_tolerance
    )
    return output.verdict == "inconclusive" and is_different and run.method == "end_to_end"


def _mismatch(report: Report, runs: Sequence[InputSetResult]) -> Decision | None:
    for run in runs:
        if run.error is not None:
            reason = f"The bundle failed on input set {run.name!r}.\n{run.error}"
            return Decision("mismatch", reason, "fix_source")
        for output in run.outputs:
            if output.verdict == "mismatch":
                return Decision(
                    "mismatch", _about(run, output), _remedy(report, run) or "fix_source"
                )
    for draw in report.draws:
        if draw.verdict == "mismatch":
            reason = f"The draws of node {draw.node!r} don't follow its distribution."
            return Decision("mismatch", reason, "fix_source")
    return None


def _remedy(report: Report, run: InputSetResult) -> Action | None:
    """The option that stands between right layers and a match."""
    if not run.layers or any(layer.verdict != "match" for layer in run.layers):
        return None
    if report.options.rtol is not None or report.options.atol is not None:
        return "loosen_tolerance"
    return "use_full_precision" if report.half_precision else None


def _too_much_declined(report: Report, is_as_generated: bool) -> Decision | None:
    declined = [run for run in report.input_sets if run.declined is not None]
    own = [run for run in report.input_sets if run.seed is None]
    if not proving_runs(own or report.input_sets):
        reason = " ".join(["Nothing was proved.", *_declines(declined)])
        return Decision("inconclusive", reason, "give_supported_inputs")
    is_known = report.operators_before is not None
    if not is_as_generated and any(run.edge is None or not is_known for run in declined):
        doubt = "The source isn't known to be as generated, so it may decline what it gets wrong."
        reason = " ".join([*_declines(declined), doubt])
        return Decision("inconclusive", reason, "give_supported_inputs")
    return None


def _doubt(report: Report, runs: Sequence[InputSetResult]) -> Decision | None:
    results = [(run, output) for run in runs for output in run.outputs]
    # Real inputs often avoid what made generated ones useless.
    other_inputs: Action = "check_yourself" if runs[0].seed is None else "give_inputs"
    # A difference that nothing explains isn't made up for by a match on other inputs.
    for run, output in results:
        if is_unexplained(run, output):
            remedy = _remedy(report, run) or other_inputs
            return Decision("inconclusive", _about(run, output), remedy)
    # Where the model amplifies rounding, outputs from another machine are bound to differ.
    for run in (run for run in runs if run.method == "end_to_end"):
        for output in (output for output in run.stored if output.verdict == "mismatch"):
            reason = (
                f"The bundle agrees with {report.reference}, but not with the outputs stored in "
                f"{run.name!r}: {output.name!r} {output.reason}."
            )
            return Decision("inconclusive", reason, "check_yourself")
    for draw in report.draws:
        if draw.verdict == "inconclusive":
            reason = f"Node {draw.node!r} made too few random draws to test them."
            return Decision("inconclusive", reason, "give_inputs")
    unproved = _unproved(runs)
    # Some outputs are empty by design, so those alone don't stand in the way of a match.
    for output in unproved:
        if len(unproved) == len(results) or 0 not in output.expected.shape:
            reason = f"Output {output.name!r} {output.reason}, which proves nothing."
            return Decision("inconclusive", reason, "give_inputs")
    return None


def _unproved(runs: Sequence[InputSetResult]) -> list[OutputResult]:
    outputs = [output for run in runs for output in run.outputs]
    proved = {output.name for output in outputs if output.verdict == "match"}
    return [output for output in outputs if output.name not in proved]


def _about(run: InputSetResult, output: OutputResult) -> str:
    return f"Output {output.name!r} {output.reason} (input set {run.name!r})."


def _proof(report: Report, runs: Sequence[InputSetResult]) -> Iterator[str]:
    sets = "1 input set" if len(runs) == 1 else f"{len(runs)} input sets"
    by_layer = [run for run in runs if run.method == "layer_by_layer"]
    if not by_layer:
        yield f"Every output is within tolerance on {sets}."
    else:
        outputs = [out for run in by_layer for out in run.outputs if out.reason and out.errors]
        causes = [_LEEWAYS[kind] for kind in dict.fromkeys(k for r in by_layer for k in r.leeway)]
        if not all(run.leeway for run in by_layer):
            rounded = "its float16 weights" if report.half_precision else "rounding"
            causes.append(f"the model amplifies {rounded}")
        count = max(len(run.layers) for run in by_layer)
        steps = "its one step is" if count == 1 else f"each of its {count:,} steps is"
        yield (
            f"Proved layer by layer. The outputs differ on {len(by_layer)} of {sets} because "
            f"{', and because '.join(causes)}. From the same values, {steps} right."
        )
        if outputs:
            yield _how_far(outputs)
    if agreeing := [r for r in runs if r.stored and all(o.verdict == "match" for o in r.stored)]:
        yield f"It also gives the outputs stored in {_some(repr(run.name) for run in agreeing)}."
    if report.draws:
        yield "Both sides used the same random draws, which follow their distributions."


def _how_far(outputs: list[OutputResult]) -> str:
    largest = max((out.errors.max_absolute or 0 for out in outputs if out.errors), default=0)
    text = f"The outputs are up to {largest:.2g} from the reference's."
    if unrounded := [output.unrounded for output in outputs if output.unrounded]:
        own = max(each.distance for each in unrounded)
        references = max(each.reference_distance for each in unrounded)
        text += (
            f" Against a run that rounds no activations, their typical error reaches "
            f"{_percent(own)} of their spread, and the reference's {_percent(references)}."
        )
    elif distance := max(output.distance or 0 for output in outputs):
        text += f" Their typical error reaches {_percent(distance)} of their spread"
        noises = (out.reference_noise.distance for out in outputs if out.reference_noise)
        noise = max(filter(None, noises), default=None)
        text += f", and the reference's against itself {_percent(noise)}." if noise else "."
    return text


def _percent(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%" if share >= 1e-5 else "less than 0.001%"


def _limits(report: Report) -> Iterator[str]:
    """What a match doesn't cover."""
    runs = report.input_sets
    if empty := dict.fromkeys(repr(output.name) for output in _unproved(proving_runs(runs))):
        yield f"Always empty, so checked only for shape and type: {', '.join(empty)}."
    yield from _declines([run for run in runs if run.declined is not None])
    met = {run.declined for run in runs}
    if needs := dict.fromkeys(c.needs for c in report.conditions if c.needs not in met):
        yield f"The bundle declines an unsupported input: {_some(needs, '; ')}."
    if aside := [repr(run.name) for run in runs if run.set_aside is not None]:
        yield f"Set aside, since a difference there proves nothing: {_some(aside)}."
    if untaken := report.coverage and report.coverage.untaken_branches:
        branches = dict.fromkeys(f"the {each.side} branch of {each.node!r}" for each in untaken)
        yield f"No input that was checked took {_some(branches)}."


def _declines(declined: Sequence[InputSetResult]) -> Iterator[str]:
    for needs in dict.fromkeys(run.declined for run in declined):
        names = (repr(run.name) for run in declined if run.declined == needs)
        yield f"The bundle declines {_some(names)}, as an unsupported input: {needs}."


def _some(items: Iterable[str], separator: str = ", ") -> str:
    return some_of(items, _MAX_NAMED, separator)
