"""Stages and transfers on stderr: live on a terminal, and as a few plain lines in a log."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rich import filesize
from rich.console import Console, RenderableType
from rich.progress import (
    BarColumn,
    Progress,
    SpinnerColumn,
    Task,
    TextColumn,
    TimeElapsedColumn,
)

from unonnx.cli.display import plain_text
from unonnx.printable import printable
from unonnx.processes.progress import watched

_STAGES = {
    "upload": "Uploading",
    "queued": "Waiting for a worker",
    "unpack": "Unpacking the archive",
    "generate": "Generating source and weights",
    "update": "Writing the new model",
    "reference": "Running the original model",
    "dependencies": "Building Burn's dependencies (minutes, the first time only)",
    "compile": "Compiling the crate",
    "run": "Running the bundle",
    "compare": "Comparing outputs",
    "layers": "Comparing layer by layer",
    "regenerate": "Trying again without a fusion",
    "store": "Storing the bundle",
    "download": "Downloading",
    "cancel": "Canceling the conversion on the server",
}
_LOGGED_STEP_BYTES = 50 * 10**6
_LOGGED_STEPS = 20
# A build that has fewer steps to go is only checking its cache, or compiling the bundle.
_FEW_STEPS = 5


class Watcher(Protocol):
    def on_stage(self, stage: str) -> None: ...
    def on_transfer(self, direction: str, done: int, total: int) -> None: ...


@contextmanager
def progress() -> Iterator[Watcher]:
    console = Console(stderr=True)
    if not console.is_terminal:
        lines = _Lines(console)
        with watched(lines.on_steps):
            yield lines
        return
    columns = (
        SpinnerColumn(finished_text="·"),
        TextColumn("{task.description}", markup=False),
        TimeElapsedColumn(),
        _TransferBar(bar_width=20),
        TextColumn("{task.fields[amount]}", markup=False),
    )
    with Progress(*columns, console=console) as tasks:
        rows = _Rows(tasks)
        try:
            with watched(rows.on_steps):
                yield rows
        finally:
            rows.finish()


def _describe(stage: str) -> str:
    return printable(_STAGES.get(stage, stage))


def _amount(done: int, total: int) -> str:
    return f"{filesize.decimal(done)} of {filesize.decimal(total)}"


class _Lines:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._logged: dict[str, int] = {}

    def on_stage(self, stage: str) -> None:
        self._print(_describe(stage))

    def on_transfer(self, direction: str, done: int, total: int) -> None:
        if direction not in self._logged:
            self._logged[direction] = 0
            self._print(f"{_describe(direction)} {filesize.decimal(total)}")
        elif abs(done - self._logged[direction]) >= max(total // 10, _LOGGED_STEP_BYTES):
            self._logged[direction] = done
            self._print(f"  {_amount(done, total)}")

    def on_steps(self, done: int, total: int) -> None:
        if total - done > _FEW_STEPS and abs(done - self._logged.get("steps", 0)) >= _LOGGED_STEPS:
            self._logged["steps"] = done
            self._print(f"  {done} of {total} steps")

    def _print(self, line: str) -> None:
        self._console.print(plain_text(line), soft_wrap=True)


class _Rows:
    def __init__(self, tasks: Progress) -> None:
        self._tasks = tasks
        self._stage: str | None = None
        self._counts_steps = False

    def on_stage(self, stage: str) -> None:
        self.finish()
        self._stage = stage
        self._tasks.add_task(_describe(stage), total=1, amount="")

    def on_transfer(self, direction: str, done: int, total: int) -> None:
        if self._stage != direction:
            self.on_stage(direction)
        row = self._tasks.task_ids[-1]
        self._tasks.update(row, completed=done, total=total, amount=_amount(done, total))

    def on_steps(self, done: int, total: int) -> None:
        task = self._tasks.tasks[-1]
        if total - done > _FEW_STEPS or task.fields["amount"]:
            self._tasks.update(task.id, completed=done, total=total, amount=f"{done} of {total}")
            self._counts_steps = True

    def finish(self) -> None:
        for task in self._tasks.tasks[-1:]:
            if self._counts_steps or not task.fields["amount"]:
                self._tasks.update(task.id, completed=task.total, amount="")
        self._counts_steps = False


class _TransferBar(BarColumn):
    def __call__(self, task: Task) -> RenderableType:
        return super().__call__(task) if task.fields["amount"] else ""
