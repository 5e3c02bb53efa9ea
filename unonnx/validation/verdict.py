"""From the results of all runs to one verdict."""

from collections.abc import Sequence

from unonnx.report import DrawResult, InputSetResult, Verdict


def decide(runs: Sequence[InputSetResult], draws: Sequence[DrawResult] = ()) -> tuple[Verdict, str]:
    for run in runs:
        if run.error is not None:
            return "mismatch", f"The bundle failed on input set {run.name!r}.\n{run.error}"
    results = [(run, output) for run in runs for output in run.outputs]
    for run, output in results:
        if output.verdict == "mismatch":
            return "mismatch", f"Output {output.name!r} {output.reason} (input set {run.name!r})."
    for draw in draws:
        if draw.verdict == "mismatch":
            return "mismatch", f"The draws of node {draw.node!r} don't follow its distribution."

    # A difference that nothing explains isn't made up for by a match on other inputs.
    for run, output in results:
        errors = output.errors
        is_different = output.actual != output.expected or bool(
            errors and errors.elements_out_of_tolerance
        )
        if output.verdict == "inconclusive" and is_different and run.method == "end_to_end":
            reason = f"Output {output.name!r} {output.reason} (input set {run.name!r})."
            return "inconclusive", reason
    for draw in draws:
        if draw.verdict == "inconclusive":
            return "inconclusive", f"Node {draw.node!r} made too few random draws to test them."

    proved = {output.name for _, output in results if output.verdict == "match"}
    unproved = [output for _, output in results if output.name not in proved]
    # Some outputs are empty by design, so those alone don't stand in the way of a match.
    for output in unproved:
        if not proved or 0 not in output.expected.shape:
            return "inconclusive", (
                f"Output {output.name!r} {output.reason}, which proves nothing. "
                "Give other inputs with --inputs."
            )
    reason = _proof(runs)
    if draws:
        reason += " Both sides used the same random draws, which follow their distributions."
    if empty := dict.fromkeys(repr(output.name) for output in unproved):
        reason += f" Always empty, so checked only for shape and type: {', '.join(empty)}."
    return "match", reason


def _proof(runs: Sequence[InputSetResult]) -> str:
    sets = "1 input set" if len(runs) == 1 else f"{len(runs)} input sets"
    by_layer = [run for run in runs if run.method == "layer_by_layer"]
    if not by_layer:
        return f"Every output is within tolerance on {sets}."
    return (
        f"Proved layer by layer. The outputs differ on {len(by_layer)} of {sets} because the model "
        f"amplifies rounding: from the same values, none of its {len(by_layer[0].layers):,} "
        "steps adds more error than rounding does."
    )
