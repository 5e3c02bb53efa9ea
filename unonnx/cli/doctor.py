"""`unonnx doctor`."""

from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from unonnx.cli.checkup import Checkup, check_up
from unonnx.cli.display import plain_text
from unonnx.cli.exit_codes import ExitCode

_COLOURS = {"ok": "green", "limited": "yellow", "missing": "red"}


def doctor(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Say what this machine can do, and how to get what is missing."""
    found = check_up()
    if as_json:
        print(found.model_dump_json(indent=2))
    else:
        _show(found)
    raise typer.Exit(ExitCode.OK if found.targets else ExitCode.NOT_PROVED)


def _show(found: Checkup) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for finding in found.findings:
        state = plain_text(finding.state, _COLOURS[finding.state])
        table.add_row(finding.topic, state, plain_text(finding.detail))
        if finding.remedy:
            table.add_row("", "", plain_text(finding.remedy, "bold"))
    console = Console()
    console.print(table)
    targets = " and ".join(found.targets) or "no target"
    console.print(plain_text(f"\nThis machine can convert and prove for {targets}."))
