"""Figures and findings in words, the same in the terminal and in every format."""

from unonnx.printable import printable
from unonnx.report import Action, Divergence, Edge, NextStep, OutputResult, Place, Report

# These are read wherever the report goes, so they name no flag and no path outside the bundle.
_NEXT_STEPS: dict[Action, str] = {
    "validate": "Validate the bundle to prove it.",
    "fill_in_functions": "Write the functions, starting at {place}, and validate the bundle.",
    "install_rust": "Validate the bundle where Rust is installed.",
    "install_torch": "Validate the bundle where PyTorch is installed.",
    "give_inputs": "Validate the bundle on real inputs, or with its axes pinned.",
    "give_supported_inputs": "Validate on inputs that meet the condition, or use the other target.",
    "raise_run_timeout": "Validate on real inputs, or with a run timeout above {seconds} seconds.",
    "free_disk": "Free some disk space, and validate the bundle again.",
    "add_memory": "Validate the bundle with more memory, or on smaller inputs.",
    "retry": "Validate the bundle again.",
    "fix_source": "Don't use the bundle as it is. Correct it at {place}, and validate it again.",
    "loosen_tolerance": (
        "Use the bundle only if you can accept these errors. "
        "To prove it, validate with wider tolerances, or with the default ones."
    ),
    "use_full_precision": (
        "Use the bundle only if you can accept these errors, or convert again with full precision."
    ),
    "check_yourself": "Judge the bundle by your own measure, such as accuracy on your data.",
    "report_bug": "This is a fault in unonnx. Please report it, with report.json.",
}
AFTER_A_MATCH_BY_LAYERS = (
    "The bundle can be used. If exact outputs matter, compare it on your own data."
)
_EDGES: dict[Edge, str] = {
    "one": "axes at 1",
    "least": "the least sizes",
    "empty": "empty inputs",
    "broadcast": "axes of one name at 1 and n",
    "negative_index": "negative indices",
    "large": "large values",
    "nonfinite": "NaN or Inf",
    "selection": "few or no hits",
    "branch": "other branches",
    "batch": "a larger batch",
    "decoding": "cached steps",
    "threshold": "values at and beside thresholds",
    "category": "known and unknown categories",
    "support_vector": "rows near the support vectors",
}


def excerpt(text: object, limit: int = 4000) -> str:
    """Printable, and short enough that no one name can swamp a page."""
    whole = str(text)
    return printable(whole if len(whole) <= limit else f"{whole[:limit]}…")


def figure(value: float | None) -> str:
    """To two digits, with an exponent only where that is shorter."""
    if value is None:
        return "-"
    rounded = float(f"{value:.2g}")
    return f"{rounded:g}" if 1e-3 <= abs(rounded) < 1e5 else f"{rounded:.2g}"


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def max_error(output: OutputResult) -> str:
    return figure(output.errors.max_absolute if output.errors else None)


def result(output: OutputResult) -> str:
    is_indirect = output.verdict == "match" and output.reason is not None
    return "match by layers" if is_indirect else output.verdict


def first_difference(found: Divergence) -> str:
    operator = f" ({found.operator})" if found.operator else ""
    return f"node {found.node!r}{operator} {found.reason}."


def location(place: Place) -> str:
    details = [f"{place.file}:{place.line}"]
    if place.module:
        details.append(f"in {place.module}")
    if place.pass_count > 1:
        details.append(f"pass {place.pass_number} of {place.pass_count} through this line")
    return ", ".join(details)


def next_step(step: NextStep) -> str:
    place = ":".join(map(str, filter(None, (step.file, step.line))))
    return _NEXT_STEPS[step.action].format(place=place, seconds=f"{step.seconds or 0:g}")


def coverage(report: Report) -> list[str]:
    """What the input sets reached. The reason of a match names what they didn't."""
    if report.coverage is None:
        return []
    lines = []
    proving = (run for run in report.input_sets if run.declined is None and run.set_aside is None)
    if edges := [run.edge for run in proving if run.edge]:
        sets = "1 edge set covers" if len(edges) == 1 else f"{len(edges)} edge sets cover"
        lines.append(f"{sets} {', '.join(_EDGES[edge] for edge in dict.fromkeys(edges))}.")
    if total := report.coverage.branches:
        lines.append(f"The inputs took {report.coverage.branches_taken} of {total} branches.")
    return lines


def conditions(report: Report) -> list[str]:
    """Unless the reason has named them."""
    needs = dict.fromkeys(condition.needs for condition in report.conditions)
    unsaid = (each for each in needs if each not in report.reason)
    return [f"The bundle declines an unsupported input: {each}." for each in unsaid]


def batch(report: Report) -> list[str]:
    if (found := report.batch) is None:
        return []
    if found.is_free:
        return ["The file fixes the batch at 1. The bundle takes any."]
    cause = f", because of {found.operator} (node {found.node!r})" if found.operator else ""
    return [f"The batch stays fixed at 1{cause}: {found.reason}."]


def circumstances(report: Report) -> list[str]:
    """Where the bundle ran, and how fast."""
    lines = []
    if report.device is not None:
        lines.append(f"Ran {report.target} on {report.device} against {report.reference}.")
    for latency in (run.latency for run in report.input_sets[:1]):
        if latency.bundle is not None and latency.onnxruntime is not None:
            lines.append(
                f"One pass takes {duration(latency.bundle)}, "
                f"and {duration(latency.onnxruntime)} in onnxruntime."
            )
    return lines
