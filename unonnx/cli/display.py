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
from unonnx.report import Divergence, OutputResult, Report

_STAGES = {
    "generate": "Generating source and weights",
    "reference": "Running the original model",
    "dependencies": "Building Burn's dependencies (minutes, the first time only)",
    "compile": "Compiling the crate",
    "run": "Running the bundle",
    "compare": "Comparing outputs",
    "layers": "Comparing layer by layer",
    "regenerate": "Trying again without a fusion",
}
_COLOURS = {"match": "green", "mismatch": "red", "inconclusive": "yellow", "not_run": "yellow"}
_MAX_ROWS = 12


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield a function to call with each stage as it starts."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda stage: console.print(plain_text(_STAGES.get(stage, stage)), soft_wrap=True)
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
    verdict = plain_text(f"{report.verdict}: ", f"bold {_COLOURS[report.verdict]}")
    console.print(Text.assemble(verdict, plain_text(report.reason)), soft_wrap=True)
    for line in _details(report, bundle):
        console.print(plain_text(line), soft_wrap=True)


def _details(report: Report, bundle: Path) -> Iterator[str]:
    if report.divergence is not None:
        yield from _divergence(report.divergence, bundle)
    yield from (f"Note: {note}" for note in report.notes)
    layers = (layer for run in report.input_sets for layer in run.layers)
    worst = max(layers, key=lambda layer: layer.rms_relative or 0, default=None)
    if worst and worst.rms_relative and report.divergence is None:
        yield f"The largest error of one layer is {worst.rms_relative:.2g}, at node {worst.node!r}."
    if report.device is not None:
        yield f"Ran {report.target} on {report.device} against {report.reference}."
    for latency in (run.latency for run in report.input_sets[:1]):
        if latency.bundle is not None and latency.onnxruntime is not None:
            yield (
                f"One pass takes {_duration(latency.bundle)}, "
                f"and {_duration(latency.onnxruntime)} in onnxruntime."
            )
    yield f"The bundle and its report.json are in {bundle}"


def _divergence(found: Divergence, bundle: Path) -> Iterator[str]:
    operator = f" ({found.operator})" if found.operator else ""
    yield f"First difference: node {found.node!r}{operator} {found.reason}."
    details = [f"{bundle / found.file}:{found.line}"]
    if found.module:
        details.append(f"in {found.module}")
    if found.pass_count > 1:
        details.append(f"pass {found.pass_number} of {found.pass_count} through this line")
    yield "  " + ", ".join(details)


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def show_refusal(error: ConversionError) -> None:
    show_error("\n  - ".join(["The model can't be converted:", *map(str, error.blockers)]))


def show_error(message: str) -> None:
    line = Text.assemble(plain_text("error: ", "bold red"), plain_text(message))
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
        is_indirect = output.verdict == "match" and output.reason is not None
        result = "match by layers" if is_indirect else output.verdict
        cells = (name, output.name, str(output.expected), _max_error(output))
        table.add_row(*map(plain_text, cells), plain_text(result, _COLOURS[output.verdict]))
    return table


def _max_error(output: OutputResult) -> str:
    if output.errors is None or output.errors.max_absolute is None:
        return "-"
    return f"{output.errors.max_absolute:.2g}"


def plain_text(text: str, style: str = "") -> Text:
    """Names come from the model, so neither Rich nor the terminal may take them as commands."""
    shown = (c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    return Text("".join(shown), style=style)
