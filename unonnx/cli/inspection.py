"""`unonnx inspect`."""

from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from unonnx.cli.conversion import Model
from unonnx.cli.display import plain_text
from unonnx.cli.exit_codes import ExitCode
from unonnx.options import Options
from unonnx.pipeline.preparing import prepared
from unonnx.sources.opening import opened

if TYPE_CHECKING:
    from unonnx.codegen.inspection import Declared, Inspection


def inspect(
    model: Model,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
) -> None:
    """Show a model's inputs, outputs and operators, and what blocks it for each target."""
    # Imported late, so that the other commands start without the compiler.
    from unonnx.codegen.inspection import inspect_model

    with opened(model) as source, prepared(source.model, (), Options()) as given:
        found = inspect_model(given.model)
    if as_json:
        print(found.model_dump_json(indent=2, ensure_ascii=True))
    else:
        _show(found)
    raise typer.Exit(ExitCode.REFUSED if all(found.blockers.values()) else ExitCode.OK)


def _type(entry: "Declared") -> str:
    if entry.shape is None:
        return entry.dtype
    return f"{entry.dtype}[{', '.join('?' if size is None else str(size) for size in entry.shape)}]"


def _show(found: "Inspection") -> None:
    console = Console()
    opset = f"Opset {found.opsets['']}" if "" in found.opsets else "No default opset"
    console.print(plain_text(f"{opset}, made by {found.producer or 'an unnamed tool'}."))
    table = Table("", "Name", "Type", box=box.SIMPLE_HEAD)
    for side, entries in (("input", found.inputs), ("output", found.outputs)):
        for entry in entries:
            table.add_row(side, plain_text(entry.name), plain_text(_type(entry)))
    console.print(table)
    uses = (
        f"{use.domain}{'.' * bool(use.domain)}{use.name} {use.count}" for use in found.operators
    )
    console.print(plain_text(f"Operators: {', '.join(uses) or 'none'}\n"))
    for target, blockers in found.blockers.items():
        summary = "can't be converted" if blockers else "converts"
        console.print(plain_text(f"{target}: {summary}", "red" if blockers else "green"))
        for blocker in blockers:
            console.print(plain_text(f"  {blocker}"), soft_wrap=True)
