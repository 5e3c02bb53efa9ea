"""Figures and findings in words, the same in the terminal and in every format."""

from unonnx.printable import printable
from unonnx.report import Divergence, OutputResult, Place, Report


def excerpt(text: object, limit: int = 4000) -> str:
    """Printable, and short enough that no one name can swamp a page."""
    whole = str(text)
    return printable(whole if len(whole) <= limit else f"{whole[:limit]}…")


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.2g}"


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
