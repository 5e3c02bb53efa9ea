"""What the command shows a person: results on stdout, progress and errors on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from unonnx.errors import ConversionError
from unonnx.report import OutputResult, Report

_STAGES = {
    "generate": "Generating source and weights",
    "reference": "Running the original model",
    "dependencies": "Building Burn's dependencies (minutes, the first time only)",
    "compile": "Compiling the crate",
    "run": "Running the bundle",
    "compare": "Comparing outputs",
}
_COLOURS = {"match": "green", "mismatch": "red", "inconclusive": "yellow", "not_run": "yellow"}
_MAX_ROWS = 12


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield a function to call with each stage as it starts."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda stage: console.print(_text(_STAGES.get(stage, stage)), soft_wrap=True)
        return
    columns = (
        SpinnerColumn(finished_text="·"),
        TextColumn("{task.description}", markup=False),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=console) as tasks:

        def finish_stage() -> None:
            for task in tasks.task_ids[-1:]:
                tasks.update(task, completed=1)

        def start_stage(stage: str) -> None:
            finish_stage()
            tasks.add_task(_STAGES.get(stage, stage), total=1)

        try:
            yield start_stage
        finally:
            finish_stage()


def show_report(report: Report, bundle: Path) -> None:
    console = Console()
    if any(run.outputs for run in report.input_sets):
        console.print(_table(report))
    verdict = _text(f"{report.verdict}: ", f"bold {_COLOURS[report.verdict]}")
    console.print(Text.assemble(verdict, _text(report.reason)), soft_wrap=True)
    if report.device is not None:
        ran = f"Ran {report.target} on {report.device} against {report.reference}."
        console.print(_text(ran), soft_wrap=True)
    console.print(_text(f"The bundle and its report.json are in {bundle}"), soft_wrap=True)


def show_refusal(error: ConversionError) -> None:
    show_error("\n  - ".join(["The model can't be converted:", *map(str, error.blockers)]))


def show_error(message: str) -> None:
    line = Text.assemble(_text("error: ", "bold red"), _text(message))
    Console(stderr=True).print(line, soft_wrap=True)


def _table(report: Report) -> Table:
    rows = [(run.name, output) for run in report.input_sets for output in run.outputs]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    if len(rows) > _MAX_ROWS:
        table.caption = f"{len(rows) - _MAX_ROWS} more in report.json"
        rows.sort(key=lambda row: row[1].verdict != "mismatch")
    for heading in ("Inputs", "Output", "Type", "Max error", "Result"):
        table.add_column(heading, overflow="fold")
    for name, output in rows[:_MAX_ROWS]:
        # With random draws a difference is expected, and the verdict says so.
        expected = output.verdict == "mismatch" and report.verdict == "inconclusive"
        result = "inconclusive" if expected else output.verdict
        cells = (name, output.name, str(output.expected), _max_error(output))
        table.add_row(*map(_text, cells), _text(result, _COLOURS[result]))
    return table


def _max_error(output: OutputResult) -> str:
    if output.errors is None or output.errors.max_absolute is None:
        return "-"
    return f"{output.errors.max_absolute:.2g}"


def _text(text: str, style: str = "") -> Text:
    """Names come from the model, so neither Rich nor the terminal may take them as commands."""
    shown = (c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    return Text("".join(shown), style=style)
