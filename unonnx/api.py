"""Conversion from Python."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import get_args

from pydantic import ValidationError

from unonnx.errors import UsageError
from unonnx.options import Device, Options, Target
from unonnx.pipeline import run_pipeline, validate_again
from unonnx.pipeline.bundle import generate_bundle
from unonnx.pipeline.digests import bundle_digests
from unonnx.pipeline.staging import staged
from unonnx.report import Report

StrPath = str | os.PathLike[str]


def generate(
    model: StrPath,
    out: StrPath,
    target: Target = "pytorch",
    *,
    simplify: bool = True,
    force: bool = False,
) -> Report:
    """Write a bundle to the folder `out`, in this process and without validating it.

    Raises ConversionError if the model is refused, and UsageError for an unusable argument.
    """
    _check_target(target)
    model = _readable_file(model)
    options = _options(validate=False, simplify=simplify)
    with staged(Path(out), force=force) as bundle:
        start = time.monotonic()
        report = generate_bundle(model, bundle, target, options)
        report.timings = {"generate": round(time.monotonic() - start, 3)}
        report.files = bundle_digests(bundle)
        report.write(bundle)
    return report


def convert(
    model: StrPath,
    out: StrPath,
    target: Target = "pytorch",
    *,
    inputs: StrPath | Iterable[StrPath] = (),
    dims: Mapping[str, int] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    device: Device = "auto",
    layers: bool = False,
    validate: bool = True,
    simplify: bool = True,
    force: bool = False,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> Report:
    """Write a bundle to the folder `out` and run it against the model, as `unonnx convert` does.

    The bundle is written whatever the verdict, so check the report's `verdict`.
    Raises ConversionError if the model is refused, and UsageError for an unusable argument.
    """
    _check_target(target)
    model = _readable_file(model)
    files = _readable_files(inputs)
    options = _options(
        validate=validate,
        simplify=simplify,
        dims=dims or {},
        rtol=rtol,
        atol=atol,
        device=device,
        layers=layers,
    )
    with staged(Path(out), force=force) as bundle:
        return run_pipeline(model, bundle, target, options, files, on_stage=on_stage)


def validate(
    model: StrPath,
    bundle: StrPath,
    *,
    inputs: StrPath | Iterable[StrPath] = (),
    dims: Mapping[str, int] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    device: Device = "auto",
    layers: bool = False,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> Report:
    """Run a bundle's code against the model and rewrite its report, as `unonnx validate` does."""
    bundle = Path(bundle)
    if bundle.is_dir() and not os.access(bundle, os.W_OK):
        raise UsageError(f"The report can't be written, because {bundle} is read-only.")
    options = _options(dims=dims or {}, rtol=rtol, atol=atol, device=device, layers=layers)
    return validate_again(
        _readable_file(model), bundle, options, _readable_files(inputs), on_stage=on_stage
    )


def _check_target(target: str) -> None:
    if target not in get_args(Target):
        raise UsageError(f"Unknown target {target!r}. Choose {' or '.join(get_args(Target))}.")


def _options(**values: object) -> Options:
    try:
        return Options.model_validate(values)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors())
        raise UsageError(" ".join(faults)) from None


def _readable_files(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    return [_readable_file(path) for path in paths]


def _readable_file(path: StrPath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"Expected the path of a file, but got a {type(path).__name__}.")
    file = Path(path)
    try:
        file.open("rb").close()
    except OSError as error:
        raise UsageError(f"Can't read {file}: {error.strerror}.") from None
    return file
