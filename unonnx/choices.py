"""The keyword arguments of the Python API and the client, and how they become `Options`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, cast, get_args

from pydantic import ValidationError

from unonnx.errors import UsageError
from unonnx.options import Device, LoadStrategy, Options, Precision, Target

StrPath = str | os.PathLike[str]
FILE_CHOICES = ("inputs", "functions")


class _Shared(TypedDict, total=False):
    functions: StrPath | Iterable[StrPath]


class GenerationChoices(_Shared, total=False):
    name: str
    shape: Mapping[str, Sequence[int | str | None]] | None
    simplify: bool
    partition: bool
    strip_prefix: str
    fixed_batch: bool
    precision: Precision
    dequantize: bool
    load_strategy: LoadStrategy
    single_file: bool
    kernels: bool | None
    allow_custom_ops: bool
    dump_graph: bool


class ValidationChoices(_Shared, total=False):
    inputs: StrPath | Iterable[StrPath]
    dims: Mapping[str, int] | None
    rtol: float | None
    atol: float | None
    run_timeout: float | None
    device: Device
    layers: bool


class UpdateChoices(ValidationChoices, total=False):
    validate: bool


class Choices(GenerationChoices, ValidationChoices, total=False):
    validate: bool


def target_named(name: str) -> Target:
    """In any case, since people write PyTorch and Burn."""
    for target in get_args(Target):
        if str(name).strip().lower() == target:
            return cast(Target, target)
    raise UsageError(f"Unknown target {name!r}. Choose {' or '.join(get_args(Target))}.")


def options_of(choices: Mapping[str, Any], known: type, target: Target | None = None) -> Options:
    """`known` is the TypedDict that `choices` should be."""
    if unknown := sorted(choices.keys() - known.__annotations__.keys()):
        names = ", ".join(known.__annotations__)
        raise UsageError(f"Unknown option {unknown[0]!r}. The options are: {names}.")
    given = {k: v for k, v in choices.items() if k not in FILE_CHOICES and v is not None}
    try:
        options = Options.model_validate(given)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors())
        raise UsageError(" ".join(faults)) from None
    if target and (misfit := options.misfit(target)):
        raise UsageError(misfit)
    return options


def files_of(choices: Mapping[str, Any], name: str) -> list[Path]:
    given = choices.get(name) or ()
    return list(map(readable_file, [given] if isinstance(given, str | os.PathLike) else given))


def readable_file(path: StrPath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"Expected the path of a file, but got a {type(path).__name__}.")
    file = Path(path)
    try:
        file.open("rb").close()
    except OSError as error:
        raise UsageError(f"Can't read {file}: {error.strerror}.") from None
    return file
