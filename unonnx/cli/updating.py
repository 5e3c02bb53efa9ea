"""`unonnx update`."""

from pathlib import Path
from typing import Annotated

import typer

from unonnx import api
from unonnx.cli import conversion as shared
from unonnx.cli.progress import Watcher
from unonnx.cli.report_files import ReportFiles
from unonnx.report import Report


def update(
    model: shared.Model,
    bundle: Annotated[
        Path, typer.Option("--bundle", metavar="DIR", help="The bundle that was made from MODEL.")
    ],
    out: Annotated[Path, typer.Option("--out", metavar="FILE", help="The new ONNX file.")],
    weights: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .safetensors or .bpk file. By default the bundle's."),
    ] = None,
    inputs: shared.Inputs = None,
    functions: shared.Functions = None,
    dims: shared.Dims = None,
    rtol: shared.Rtol = None,
    atol: shared.Atol = None,
    run_timeout: shared.RunTimeout = None,
    device: shared.OnDevice = "auto",
    layers: shared.Layers = False,
    no_validate: Annotated[
        bool, typer.Option("--no-validate", help="Write the file without running it.")
    ] = False,
    as_json: shared.AsJson = False,
    junit: shared.Junit = None,
    markdown: shared.Markdown = None,
    html: shared.Html = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a file that no earlier update wrote.")
    ] = False,
) -> None:
    """Write a copy of the model with a bundle's weights in it, and prove it. Runs its code."""

    def work(watcher: Watcher) -> Report:
        shared.require_the_compiler()
        return api.update(
            model,
            bundle,
            out,
            weights,
            force=force,
            validate=not no_validate,
            inputs=inputs or (),
            functions=functions or (),
            dims=shared.parse_dims(dims),
            rtol=rtol,
            atol=atol,
            run_timeout=run_timeout,
            device=device,
            layers=layers,
            on_stage=watcher.on_stage,
        )

    used = [Path(model), out, *filter(None, [weights]), *(inputs or ()), *(functions or ())]
    files = ReportFiles(used, junit=junit, markdown=markdown, html=html)
    again = ["update", model, "--bundle", str(bundle), "--out", str(out)]
    again += ["--weights", str(weights)] if weights else []
    shared.finish(shared.report_on(work, model, None, files), again, bundle, as_json, out)
