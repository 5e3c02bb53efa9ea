"""A bundle before validation: making one, and recognising one."""

import platform
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

from unonnx.errors import UsageError
from unonnx.options import Options, Target
from unonnx.pipeline.digests import sha256_of
from unonnx.report import NextStep, Report


def generate_bundle(
    model: Path, out: Path, target: Target, options: Options, disabled_fusions: Sequence[str] = ()
) -> Report:
    """Write source and weights in this process. The report that comes back isn't written yet."""
    with ThreadPoolExecutor(1) as background:  # Hashing the model needs no interpreter lock.
        blank = background.submit(blank_report, model, target, options)
        # Imported late, since the service loads this module and must never load the compiler.
        from unonnx import codegen

        generated = codegen.generate(model, out, target, options, disabled_fusions)
    report = blank.result()
    report.parameter_count = generated.parameter_count
    report.operators_before = generated.operators_before
    report.operators_after = generated.operators_after
    report.is_random = generated.is_random
    report.disabled_fusions = list(disabled_fusions)
    report.files = generated.digests
    report.structure = generated.structure
    report.half_precision = generated.half_precision
    report.conditions = generated.conditions
    report.batch = generated.batch
    report.decoder = generated.decoder
    report.notes += generated.notes
    if options.precision == "half" and not generated.half_precision:
        report.notes.append(
            "Half precision changed nothing: the model has float16 tensors already, "
            "or no trained float32 weight that float16 can hold."
        )
    if functions := generated.custom_functions:
        report.custom_functions = functions
        places = ", ".join(f"{each.name} ({each.file}:{each.line})" for each in functions)
        report.reason = f"The bundle can't run until you fill in {places}."
        first = functions[0]
        report.next_step = NextStep(action="fill_in_functions", file=first.file, line=first.line)
    return report


def blank_report(model: Path, target: Target, options: Options) -> Report:
    """The report of a bundle that hasn't been run."""
    return Report(
        target=target,
        verdict="not_run",
        reason="Validation was turned off.",
        next_step=NextStep(action="validate"),
        model_sha256=sha256_of(model),
        options=options,
        versions={
            "unonnx": version("unonnx"),
            "python": platform.python_version(),
            "onnx": version("onnx"),
        },
    )


def find_name(bundle: Path, earlier: Report | None) -> str:
    """What a bundle is called. Without a report, that is the one module which defines a model."""
    if earlier:
        return earlier.options.name
    modules = [
        file.stem
        for file in bundle.glob("*.py")
        if file.is_file() and b"class Model(" in file.read_bytes()
    ]
    is_renamed = len(modules) == 1 and not (bundle / Options().source_file("pytorch")).exists()
    return modules[0] if is_renamed else Options().name


def find_target(bundle: Path, name: str, preferred: Target | None) -> Target:
    """The target of the bundle in a folder. `preferred` settles it when the folder holds both."""
    if not bundle.is_dir():
        raise UsageError(f"There is no folder {bundle}.")
    main_files: dict[Target, str] = {"pytorch": f"{name}.py", "burn": "Cargo.toml"}
    found = [target for target, file in main_files.items() if (bundle / file).is_file()]
    if not found:
        raise UsageError(f"{bundle} is not a bundle: it has neither {name}.py nor Cargo.toml.")
    return preferred if preferred is not None and preferred in found else found[0]
