"""From the results of all runs to one verdict."""

from collections.abc import Sequence

from unonnx.report import InputSetResult, Verdict


def decide(runs: Sequence[InputSetResult], *, is_random: bool) -> tuple[Verdict, str]:
    for run in runs:
        if run.error is not None:
            return "mismatch", f"The bundle failed on input set {run.name!r}.\n{run.error}"

    results = [(run, output) for run in runs for output in run.outputs]
    differing = [(run, output) for run, output in results if output.verdict == "mismatch"]
    for run, output in differing:
        if not is_random or output.actual != output.expected:
            return "mismatch", f"Output {output.name!r} {output.reason} (input set {run.name!r})."
    if differing:
        return "inconclusive", (
            "The model draws random numbers, so its values can't be compared. "
            "The shapes and types of its outputs agree."
        )

    proved = {output.name for _, output in results if output.verdict == "match"}
    unproved = [output for _, output in results if output.name not in proved]
    # Some outputs are empty by design, so those alone don't stand in the way of a match.
    for output in unproved:
        if not proved or 0 not in output.expected.shape:
            return "inconclusive", (
                f"Output {output.name!r} {output.reason} on both sides, which proves nothing. "
                "Give other inputs with --inputs."
            )
    sets = "1 input set" if len(runs) == 1 else f"{len(runs)} input sets"
    reason = f"Every output is within tolerance on {sets}."
    if empty := dict.fromkeys(repr(output.name) for output in unproved):
        reason += f" Always empty, so checked only for shape and type: {', '.join(empty)}."
    return "match", reason
