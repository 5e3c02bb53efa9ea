"""`unonnx convert` and `unonnx validate`."""

import atexit
import gc
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from unonnx import api
from unonnx.choices import Choices
from unonnx.cli import display
from unonnx.cli.exit_codes import exit_code
from unonnx.cli.progress import Watcher, progress
from unonnx.cli.report_files import ReportFiles
from unonnx.errors import UsageError
from unonnx.options import Device, LoadStrategy, Precision, Target
from unonnx.rendering import Summary
from unonnx.report import Report

Model = Annotated[
    str,  # As a path, an address would lose one of its slashes.
    typer.Argument(
        metavar="MODEL",
        help="An .onnx or .ort file, a folder or archive with one, or hf://ORG/REPO/PATH.onnx.",
    ),
]
Inputs = Annotated[
    list[Path] | None,
    typer.Option(
        "--inputs",
        metavar="FILE",
        help="Validate on this .npz, .safetensors, .npy or .pb file. Repeatable.",
    ),
]
Functions = Annotated[
    list[Path] | None,
    typer.Option(
        "--functions",
        metavar="FILE",
        help="ONNX functions that define the model's custom operators. Repeatable.",
    ),
]
Dims = Annotated[
    list[str] | None,
    typer.Option("--dim", metavar="NAME=N", help="Validate with an axis at this size. Repeatable."),
]
Rtol = Annotated[
    float | None,
    typer.Option(metavar="X", help="Relative tolerance. By default it follows the output's type."),
]
Atol = Annotated[
    float | None,
    typer.Option(metavar="X", help="Absolute tolerance. By default it follows the output's scale."),
]
RunTimeout = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS", help="The deadline for one run of the original, or of the bundle."
    ),
]
OnDevice = Annotated[Device, typer.Option(help="Where to run the bundle. wgpu is for Burn.")]
Layers = Annotated[
    bool, typer.Option("--layers", help="Measure each layer's error even if the outputs match.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print report.json instead of the table.")]
Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the result as JUnit XML.")]
Markdown = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a Markdown summary.")]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report as one page.")]


def convert(
    model: Model,
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="The bundle's folder.")],
    target: Annotated[
        Target, typer.Option(help="The framework to write for.", case_sensitive=False)
    ] = "pytorch",
    name: Annotated[
        str, typer.Option("--name", metavar="NAME", help="The Python module's or the crate's name.")
    ] = "model",
    inputs: Inputs = None,
    functions: Functions = None,
    shapes: Annotated[
        list[str] | None,
        typer.Option(
            "--shape",
            metavar="NAME=1,3,H,W",
            help="Give an input the shape that the file leaves open. Repeatable.",
        ),
    ] = None,
    dims: Dims = None,
    rtol: Rtol = None,
    atol: Atol = None,
    run_timeout: RunTimeout = None,
    device: OnDevice = "auto",
    layers: Layers = False,
    no_validate: Annotated[
        bool, typer.Option("--no-validate", help="Write the bundle without running it.")
    ] = False,
    no_simplify: Annotated[
        bool, typer.Option("--no-simplify", help="Don't fold constants or recover layers.")
    ] = False,
    no_partition: Annotated[
        bool,
        typer.Option("--no-partition", help="Don't split unnamed code into blocks and stages."),
    ] = False,
    strip_prefix: Annotated[
        str,
        typer.Option(
            metavar="PREFIX",
            show_default=False,
            help="Drop an export wrapper's prefix from the keys.",
        ),
    ] = "",
    fixed_batch: Annotated[
        bool, typer.Option("--fixed-batch", help="Keep a batch of 1, instead of taking any.")
    ] = False,
    precision: Annotated[Precision, typer.Option(help="half stores weights as float16.")] = "full",
    dequantize: Annotated[
        bool, typer.Option("--dequantize", help="Make ordinary float layers of quantised ones.")
    ] = False,
    load_strategy: Annotated[
        LoadStrategy | None,
        typer.Option(help="Burn: where the weights are loaded from. The default is file."),
    ] = None,
    embed_states: Annotated[
        bool, typer.Option("--embed-states", help="Burn: the same as --load-strategy embedded.")
    ] = False,
    single_file: Annotated[
        bool, typer.Option("--single-file", help="Burn: write model.rs, for include!.")
    ] = False,
    kernels: Annotated[
        bool | None,
        typer.Option(
            "--kernels/--no-kernels",
            help="Burn: add faster CPU kernels. The default, except with --single-file.",
        ),
    ] = None,
    allow_custom_ops: Annotated[
        bool,
        typer.Option("--allow-custom-ops", help="Give unknown operators a function to fill in."),
    ] = False,
    dump_graph: Annotated[
        bool,
        typer.Option(
            "--dump-graph/--no-development", help="Add graph.txt, the graph after the front end."
        ),
    ] = False,
    server: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Convert on this server, with the key in UNONNX_API_KEY."),
    ] = None,
    share: Annotated[
        bool, typer.Option("--share", help="With --server: print a read-only link to the result.")
    ] = False,
    as_json: AsJson = False,
    junit: Junit = None,
    markdown: Markdown = None,
    html: Html = None,
    force: Annotated[
        bool, typer.Option("--force", help="Overwrite an edited bundle, or other files in DIR.")
    ] = False,
) -> None:
    """Write source and weights for a model, and prove them against it."""
    if share and server is None:
        raise UsageError("--share needs --server, since the link leads to a server's page.")
    links: list[str] = []

    def work(watcher: Watcher) -> Report:
        choices: Choices = {
            "inputs": inputs or (),
            "shape": _parse_shapes(shapes),
            "dims": parse_dims(dims),
            "rtol": rtol,
            "atol": atol,
            "run_timeout": run_timeout,
            "device": device,
            "layers": layers,
            "validate": not no_validate,
            "name": name,
            "simplify": not no_simplify,
            "partition": not no_partition,
            "strip_prefix": strip_prefix,
            "fixed_batch": fixed_batch,
            "precision": precision,
            "dequantize": dequantize,
            "load_strategy": _load_strategy(load_strategy, embed_states),
            "single_file": single_file,
            "kernels": kernels,
            "allow_custom_ops": allow_custom_ops,
            "dump_graph": dump_graph,
            "functions": functions or (),
        }
        on_stage, on_transfer = watcher.on_stage, watcher.on_transfer
        if server is None:
            require_the_compiler()
            # The process ends with this conversion. Collecting its cycles would only take time.
            gc.disable()
            atexit.register(gc.freeze)
            return api.convert(model, out, target, force=force, on_stage=on_stage, **choices)
        # Imported late, so that the other commands start without httpx.
        from unonnx.remote.client import Client

        with Client(server) as client:
            return client.convert(
                model,
                out,
                target,
                force=force,
                on_stage=on_stage,
                on_transfer=on_transfer,
                on_link=links.append if share else None,
                **choices,
            )

    files = ReportFiles(
        [Path(model), *(inputs or ()), *(functions or ())],
        junit=junit,
        markdown=markdown,
        html=html,
    )
    again = ["validate", model, "--bundle", str(out)]
    try:
        finish(report_on(work, model, target, files), again, out, as_json)
    finally:
        # A refusal is worth showing to someone too.
        for link in links:
            typer.echo(f"Anyone with this link can see the result: {link}", err=as_json)


def validate(
    model: Model,
    bundle: Annotated[Path, typer.Option("--bundle", metavar="DIR", help="The bundle's folder.")],
    inputs: Inputs = None,
    functions: Functions = None,
    dims: Dims = None,
    rtol: Rtol = None,
    atol: Atol = None,
    run_timeout: RunTimeout = None,
    device: OnDevice = "auto",
    layers: Layers = False,
    as_json: AsJson = False,
    junit: Junit = None,
    markdown: Markdown = None,
    html: Html = None,
) -> None:
    """Check a bundle again, after edits too. Runs its code and rewrites its report.json."""

    def work(watcher: Watcher) -> Report:
        require_the_compiler()
        return api.validate(
            model,
            bundle,
            inputs=inputs or (),
            functions=functions or (),
            dims=parse_dims(dims),
            rtol=rtol,
            atol=atol,
            run_timeout=run_timeout,
            device=device,
            layers=layers,
            on_stage=watcher.on_stage,
        )

    files = ReportFiles(
        [Path(model), *(inputs or ()), *(functions or ())],
        junit=junit,
        markdown=markdown,
        html=html,
    )
    again = ["validate", model, "--bundle", str(bundle)]
    finish(report_on(work, model, None, files), again, bundle, as_json)


def require_the_compiler() -> None:
    if find_spec("onnx") is None:
        raise UsageError(
            "Only unonnx's client is installed here. Use `unonnx convert --server URL`, "
            "or install unonnx with its dependencies."
        )


def report_on(
    work: Callable[[Watcher], Report], model: str, target: Target | None, files: ReportFiles
) -> Report:
    """Do the work, and write the report files however it ends."""
    try:
        with progress() as watcher:
            report = work(watcher)
    except Exception as error:
        files.write(Summary.of_error(Path(model).name, target, error))
        raise
    files.write(Summary.of_report(Path(model).name, report))
    return report


def _load_strategy(chosen: LoadStrategy | None, embed_states: bool) -> LoadStrategy:
    if embed_states and chosen not in (None, "embedded"):
        raise UsageError(f"--embed-states contradicts --load-strategy {chosen}.")
    return chosen or ("embedded" if embed_states else "file")


def parse_dims(pins: list[str] | None) -> dict[str, int]:
    dims: dict[str, int] = {}
    for pin in pins or ():
        name, _, size = pin.rpartition("=")
        if not name or not size.isdecimal():
            raise UsageError(f"--dim takes NAME=N, such as batch=4, but got {pin!r}.")
        if dims.setdefault(name, int(size)) != int(size):
            raise UsageError(f"--dim gives the axis {name!r} two sizes.")
    return dims


def _parse_shapes(given: list[str] | None) -> dict[str, list[int | str | None]]:
    shapes: dict[str, list[int | str | None]] = {}
    for text in given or ():
        name, _, sizes = text.rpartition("=")
        words = [word.strip() for word in sizes.split(",")] if sizes else []
        shape = [int(w) if w.isdecimal() else None if w in ("?", "-1") else w for w in words]
        if not name or any(isinstance(w, str) and not w.isidentifier() for w in shape):
            raise UsageError(
                f"--shape takes NAME=SIZES, such as image=batch,3,224,?, but got {text!r}."
            )
        if shapes.setdefault(name, shape) != shape:
            raise UsageError(f"--shape gives the input {name!r} two shapes.")
    return shapes


def finish(
    report: Report, again: list[str], bundle: Path, as_json: bool, updated: Path | None = None
) -> NoReturn:
    if as_json:
        print(report.model_dump_json(indent=2, ensure_ascii=True))
    else:
        display.show_report(report, again, bundle, updated)
    raise typer.Exit(exit_code(report))
