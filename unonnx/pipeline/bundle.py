"""A bundle before validation: making one, and recognising one."""

import hashlib
import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from unonnx.errors import UsageError
from unonnx.options import Options, Target
from unonnx.report import Report

_MAIN_FILES: dict[Target, str] = {"pytorch": "model.py", "burn": "Cargo.toml"}


def generate_bundle(
    model: Path, out: Path, target: Target, options: Options, disabled_fusions: Sequence[str] = ()
) -> Report:
    """Write source and weights in this process. The report that comes back isn't written yet."""
    # Imported late, since the service loads this module and must never load the compiler.
    from unonnx import codegen

    generated = codegen.generate(
        model, out, target, simplify=options.simplify, without_fusions=disabled_fusions
    )
    report = blank_report(model, target, options)
    report.parameter_count = generated.parameter_count
    report.operators_before = generated.operators_before
    report.operators_after = generated.operators_after
    report.is_random = generated.is_random
    report.disabled_fusions = list(disabled_fusions)
    return report


def blank_report(model: Path, target: Target, options: Options) -> Report:
    """The report of a bundle that hasn't been run."""
    with model.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    return Report(
        target=target,
        verdict="not_run",
        reason="Validation was turned off.",
        model_sha256=digest.hexdigest(),
        options=options,
        versions={
            "unonnx": version("unonnx"),
            "python": platform.python_version(),
            "onnx": version("onnx"),
        },
    )


def find_target(bundle: Path, preferred: Target | None) -> Target:
    """The target of the bundle in a folder. `preferred` settles it when the folder holds both."""
    if not bundle.is_dir():
        raise UsageError(f"There is no folder {bundle}.")
    found = [target for target, name in _MAIN_FILES.items() if (bundle / name).is_file()]
    if not found:
        raise UsageError(f"{bundle} is not a bundle: it has neither model.py nor Cargo.toml.")
    return preferred if preferred is not None and preferred in found else found[0]
