"""Conversion from Python. Keyword arguments mean what the command's options do."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Unpack

from unonnx.choices import (
    Choices,
    GenerationChoices,
    StrPath,
    UpdateChoices,
    ValidationChoices,
    files_of,
    options_of,
    readable_file,
    target_named,
)
from unonnx.errors import UsageError
from unonnx.options import Options, Target
from unonnx.pipeline import run_pipeline, run_update, validate_again
from unonnx.pipeline.bundle import generate_bundle
from unonnx.pipeline.digests import bundle_digests
from unonnx.pipeline.preparing import prepared
from unonnx.pipeline.publishing import published
from unonnx.pipeline.staging import staged
from unonnx.report import Report
from unonnx.sources.opening import opened


def generate(
    model: StrPath,
    out: StrPath,
    target: Target = "pytorch",
    *,
    force: bool = False,
    **choices: Unpack[GenerationChoices],
) -> Report:
    """Write a bundle to the folder `out`, in this process and without validating it.

    Raises ConversionError if the model is refused, and UsageError for an unusable argument.
    """
    target = target_named(target)
    options = options_of(choices, GenerationChoices, target)
    options = options.model_copy(update={"run_validation": False})
    functions = files_of(choices, "functions")
    with staged(Path(out), force=force) as bundle, opened(model) as source:
        return _generate_here(source.model, bundle, target, options, functions)


def _generate_here(
    model: Path,
    bundle: Path,
    target: Target,
    options: Options,
    functions: Sequence[Path],
    inputs: Sequence[Path] = (),
) -> Report:
    start = time.monotonic()
    with prepared(model, functions, options, unused=[file.name for file in inputs]) as given:
        report = given.describe(generate_bundle(given.model, bundle, target, options))
    report.timings = {"generate": round(time.monotonic() - start, 3)}
    report.files = bundle_digests(bundle, report.files)
    report.write(bundle)
    return report


def convert(
    model: StrPath,
    out: StrPath,
    target: Target = "pytorch",
    *,
    force: bool = False,
    on_stage: Callable[[str], None] = lambda stage: None,
    **choices: Unpack[Choices],
) -> Report:
    """Write a bundle to the folder `out` and run it against the model, as `unonnx convert` does.

    The bundle is written whatever the verdict, so check the report's `verdict`.
    Raises ConversionError if the model is refused, and UsageError for an unusable argument.
    """
    target = target_named(target)
    options = options_of(choices, Choices, target)
    inputs, functions = files_of(choices, "inputs"), files_of(choices, "functions")
    with staged(Path(out), force=force) as bundle, opened(model) as source:
        if not options.run_validation:  # Nothing is run, so a child would only cost its start-up.
            on_stage("generate")
            return _generate_here(source.model, bundle, target, options, functions, inputs)
        return run_pipeline(
            source.model,
            bundle,
            target,
            options,
            inputs,
            functions=functions,
            examples=source.examples,
            on_stage=on_stage,
        )


def validate(
    model: StrPath,
    bundle: StrPath,
    *,
    on_stage: Callable[[str], None] = lambda stage: None,
    **choices: Unpack[ValidationChoices],
) -> Report:
    """Run a bundle's code against the model and rewrite its report, as `unonnx validate` does."""
    bundle = Path(bundle)
    if bundle.is_dir() and not os.access(bundle, os.W_OK):
        raise UsageError(f"The report can't be written, because {bundle} is read-only.")
    options = options_of(choices, ValidationChoices)
    inputs, functions = files_of(choices, "inputs"), files_of(choices, "functions")
    with opened(model) as source:
        return validate_again(
            source.model,
            bundle,
            options,
            inputs,
            functions=functions,
            examples=source.examples,
            on_stage=on_stage,
        )


def update(
    model: StrPath,
    bundle: StrPath,
    out: StrPath,
    weights: StrPath | None = None,
    *,
    force: bool = False,
    on_stage: Callable[[str], None] = lambda stage: None,
    **choices: Unpack[UpdateChoices],
) -> Report:
    """Write the file `out`, the model with new weights, and prove it, as `unonnx update` does.

    `weights` are by default the bundle's own. The file is written whatever the verdict, so check
    the report's `verdict`. Raises UsageError for weights that don't fit.
    """
    options = options_of(choices, UpdateChoices)
    inputs, functions = files_of(choices, "inputs"), files_of(choices, "functions")
    checkpoint = None if weights is None else readable_file(weights)
    with opened(model) as source:
        used = [*source.files(), *filter(None, [checkpoint]), *inputs, *functions]
        with published(Path(out), used, force=force) as file:
            return run_update(
                source.model,
                Path(bundle),
                checkpoint,
                file,
                options,
                inputs,
                functions=functions,
                on_stage=on_stage,
            )
