"""What the command shows a person: results on stdout, errors on stderr."""

from collections.abc import Iterator
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from unonnx.cli.advice import advice
from unonnx.errors import ConversionError
from unonnx.pipeline.publishing import report_beside
from unonnx.printable import printable
from unonnx.rendering import wording
from unonnx.report import Report

_COLOURS = {"match": "green", "mismatch": "red", "inconclusive": "yellow", "not_run": "yellow"}
_MAX_ROWS = 12


def show_report(
    report: Report, again: list[str], bundle: Path, updated: Path | None = None
) -> None:
    """`again` is the arguments that repeat the proof, and `updated` what an update wrote."""
    console = Console()
    if any(run.outputs for run in report.input_sets if run.edge is None):
        console.print(_table(report))
    verdict = plain_text(f"{report.verdict}: ", f"bold {_COLOURS[report.verdict]}")
    console.print(Text.assemble(verdict, plain_text(report.reason)), soft_wrap=True)
    for line in _details(report, again, bundle, updated):
        console.print(plain_text(line), soft_wrap=True)


def _details(report: Report, again: list[str], bundle: Path, updated: Path | None) -> Iterator[str]:
    if (found := report.divergence) is not None:
        yield f"First difference: {wording.first_difference(found)}"
        yield f"  {wording.location(found.model_copy(update={'file': bundle / found.file}))}"
    yield from wording.conditions(report)
    yield from wording.batch(report)
    yield from wording.coverage(report)
    yield from (f"Note: {note}" for note in report.notes)
    layers = (layer for run in report.input_sets for layer in run.layers)
    worst = max(layers, key=lambda layer: layer.rms_relative or 0, default=None)
    if worst and worst.rms_relative and report.divergence is None:
        yield f"The largest error of one layer is {worst.rms_relative:.2g}, at node {worst.node!r}."
    yield from wording.circumstances(report)
    if updated:
        yield f"The new model is {updated}, and its report {report_beside(updated)}"
    else:
        yield f"The bundle and its report.json are in {bundle}"
    if report.next_step:
        yield f"Next: {advice(report.next_step, again, bundle)}"


def show_refusal(error: ConversionError) -> None:
    show_error("\n  - ".join(["The model can't be converted:", *map(str, error.blockers)]))


def show_error(message: str) -> None:
    _complain(plain_text("error: ", "bold red"), message)


def show_warning(message: str) -> None:
    _complain(plain_text("warning: ", "bold yellow"), message)


def _complain(label: Text, message: str) -> None:
    Console(stderr=True).print(Text.assemble(label, plain_text(message)), soft_wrap=True)


def _table(report: Report) -> Table:
    # An edge set that matches is summed up in a line of its own.
    rows = [
        (run.name, output)
        for run in report.input_sets
        for output in run.outputs
        if run.edge is None or output.verdict == "mismatch"
    ]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    if len(rows) > _MAX_ROWS:
        table.caption = f"{len(rows) - _MAX_ROWS} more in report.json"
        rows.sort(key=lambda row: row[1].verdict != "mismatch")
    for heading in ("Inputs", "Output", "Type", "Max error", "Result"):
        table.add_column(heading, overflow="fold")
    for name, output in rows[:_MAX_ROWS]:
        cells = (name, output.name, str(output.expected), wording.max_error(output))
        result = plain_text(wording.result(output), _COLOURS[output.verdict])
        table.add_row(*map(plain_text, cells), result)
    return table


def plain_text(text: str, style: str = "") -> Text:
    """Names come from the model, so neither Rich nor the terminal may take them as commands."""
    return Text(printable(text), style=style)
