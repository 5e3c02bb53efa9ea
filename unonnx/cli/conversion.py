"""`unonnx convert` and `unonnx validate`."""

from pathlib import Path
from typing import Annotated, NoReturn

import typer

from unonnx import api
from unonnx.cli import display
from unonnx.cli.exit_codes import exit_code
from unonnx.errors import UsageError
from unonnx.options import Device, Target
from unonnx.report import Report

Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="The ONNX file. External data is found beside it.")
]
Inputs = Annotated[
    list[Path] | None,
    typer.Option(
        "--inputs",
        metavar="FILE",
        help="Validate on this .npz or .safetensors file, keyed by ONNX input name. Repeatable.",
    ),
]
Dims = Annotated[
    list[str] | None,
    typer.Option("--dim", metavar="NAME=N", help="Pin an axis of generated inputs. Repeatable."),
]
Rtol = Annotated[
    float | None,
    typer.Option(metavar="X", help="Relative tolerance. By default it follows the output's type."),
]
Atol = Annotated[
    float | None,
    typer.Option(metavar="X", help="Absolute tolerance. By default it follows the output's scale."),
]
OnDevice = Annotated[Device, typer.Option(help="Where to run a PyTorch bundle.")]
Layers = Annotated[
    bool, typer.Option("--layers", help="Measure each layer's error even if the outputs match.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print report.json instead of the table.")]


def convert(
    model: Model,
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="The bundle's folder.")],
    target: Annotated[Target, typer.Option(help="The framework to write for.")] = "pytorch",
    inputs: Inputs = None,
    dims: Dims = None,
    rtol: Rtol = None,
    atol: Atol = None,
    device: OnDevice = "auto",
    layers: Layers = False,
    no_validate: Annotated[
        bool, typer.Option("--no-validate", help="Write the bundle without running it.")
    ] = False,
    no_simplify: Annotated[
        bool, typer.Option("--no-simplify", help="Don't fold constants or recover layers.")
    ] = False,
    as_json: AsJson = False,
    force: Annotated[
        bool, typer.Option("--force", help="Overwrite the bundle's files if DIR is not empty.")
    ] = False,
) -> None:
    """Write source and weights for a model, and prove them against it."""
    with display.progress() as on_stage:
        report = api.convert(
            model,
            out,
            target,
            inputs=inputs or (),
            dims=_parse_dims(dims),
            rtol=rtol,
            atol=atol,
            device=device,
            layers=layers,
            validate=not no_validate,
            simplify=not no_simplify,
            force=force,
            on_stage=on_stage,
        )
    _finish(report, out, as_json)


def validate(
    model: Model,
    bundle: Annotated[Path, typer.Option("--bundle", metavar="DIR", help="The bundle's folder.")],
    inputs: Inputs = None,
    dims: Dims = None,
    rtol: Rtol = None,
    atol: Atol = None,
    device: OnDevice = "auto",
    layers: Layers = False,
    as_json: AsJson = False,
) -> None:
    """Check a bundle again, after edits too. Runs its code and rewrites its report.json."""
    with display.progress() as on_stage:
        report = api.validate(
            model,
            bundle,
            inputs=inputs or (),
            dims=_parse_dims(dims),
            rtol=rtol,
            atol=atol,
            device=device,
            layers=layers,
            on_stage=on_stage,
        )
    _finish(report, bundle, as_json)


def _parse_dims(pins: list[str] | None) -> dict[str, int]:
    dims: dict[str, int] = {}
    for pin in pins or ():
        name, _, size = pin.rpartition("=")
        if not name or not size.isdecimal():
            raise UsageError(f"--dim takes NAME=N, such as batch=4, but got {pin!r}.")
        if dims.setdefault(name, int(size)) != int(size):
            raise UsageError(f"--dim gives the axis {name!r} two sizes.")
    return dims


def _finish(report: Report, bundle: Path, as_json: bool) -> NoReturn:
    if as_json:
        print(report.model_dump_json(indent=2, ensure_ascii=True))
    else:
        display.show_report(report, bundle)
    raise typer.Exit(exit_code(report))
