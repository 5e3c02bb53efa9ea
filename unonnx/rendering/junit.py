"""JUnit XML: one test case for the verdict, and one for each output of each input set."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from unonnx.rendering import wording
from unonnx.rendering.summary import State, Summary
from unonnx.rendering.wording import excerpt
from unonnx.report import OutputResult

# The verdict's case passes or is skipped exactly when the command exits with 0.
_VERDICT_TAGS: dict[State, str] = {
    "skipped": "skipped",
    "mismatch": "failure",
    "inconclusive": "failure",
    "not_run": "failure",
    "refused": "failure",
    "error": "error",
}
# One output that proves nothing can stand beside a `match`.
_OUTPUT_TAGS = {"mismatch": "failure", "inconclusive": "skipped"}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}
_MAX_ENTRIES = 2000
_NAME_LIMIT = 200


def to_junit(summary: Summary) -> str:
    model = excerpt(summary.model, _NAME_LIMIT)
    name = f"{model} ({summary.target})" if summary.target else model
    timings = summary.report.timings.values() if summary.report else ()
    seconds = f"{sum(timings):.3f}"
    suite = Element("testsuite", name=name, time=seconds)

    case = SubElement(suite, "testcase", classname=name, name="verdict", time=seconds)
    tag = _VERDICT_TAGS.get(summary.state)
    _explain(case, tag, summary.label, summary.reason, _findings(summary))
    for run, output in summary.outputs()[:_MAX_ENTRIES]:
        title = f"{excerpt(run.name, _NAME_LIMIT)}: {excerpt(output.name, _NAME_LIMIT)}"
        case = SubElement(suite, "testcase", classname=name, name=title, time="0")
        reason = f"The output {output.reason}." if output.reason else output.verdict
        _explain(case, _OUTPUT_TAGS.get(output.verdict), output.verdict, reason, _figures(output))

    counts = {"tests": len(suite)} | {
        total: len(suite.findall(f"testcase/{tag}")) for total, tag in _COUNTS.items()
    }
    suite.attrib.update({total: str(count) for total, count in counts.items()})
    root = Element("testsuites", suite.attrib | {"name": "unonnx"})
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _explain(case: Element, tag: str | None, kind: str, reason: str, details: list[str]) -> None:
    # XML can't hold most control characters, even escaped, so all text goes through `excerpt`.
    text = "\n".join(map(excerpt, [reason, *details]))
    if tag is None:
        SubElement(case, "system-out").text = text
    else:
        SubElement(case, tag, type=kind, message=excerpt(reason)).text = text


def _findings(summary: Summary) -> list[str]:
    lines = [f"{summary.headline}."]
    if summary.report and (found := summary.report.divergence):
        lines += [f"First difference: {wording.first_difference(found)}", wording.location(found)]
    if summary.next_step:
        lines.append(f"Next: {summary.next_step}")
    lines += summary.coverage
    lines += map(str, summary.blockers)
    lines += (f"Note: {note}" for note in summary.notes)
    if len(lines) > _MAX_ENTRIES:
        lines[_MAX_ENTRIES:] = [f"And {len(lines) - _MAX_ENTRIES} more."]
    if (left_out := len(summary.outputs()) - _MAX_ENTRIES) > 0:
        lines.append(f"{left_out} more outputs are in report.json.")
    return lines


def _figures(output: OutputResult) -> list[str]:
    lines = [f"Expected {output.expected}, and got {output.actual or 'nothing'}."]
    if output.errors:
        lines.append(
            f"Largest error: {wording.max_error(output)}. "
            f"Elements out of tolerance: {output.errors.elements_out_of_tolerance}."
        )
    return lines
