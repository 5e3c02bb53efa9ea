"""From a checkpoint to the new file, and to a copy of the bundle that can be proved against it."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from unonnx.codegen.bundle.weights import write_hashed
from unonnx.codegen.compiler import TARGETS
from unonnx.codegen.emit.tensors import Stored
from unonnx.codegen.frontend.dequantizing.model import widen
from unonnx.codegen.ir.dtypes import FLOATS
from unonnx.codegen.ir.graph import Constant, Value
from unonnx.report import Report, Update
from unonnx.updating import fitting, heads, steps
from unonnx.updating.checkpoints import Entry, read_checkpoint
from unonnx.updating.requantizing import Codings, requantize, rounding_error
from unonnx.updating.tensors import FileTensors
from unonnx.updating.writing import write_copy

# What people keep in a bundle's folder that its code doesn't need.
_BULK = (".*", "target", "*.safetensors", "*.bpk", "*.onnx*", "*.pt", "*.pth", "*.ckpt")


@dataclass(frozen=True)
class Updated:
    summary: Update
    bundle: Path
    """A copy with the new weights, unless validation is off."""
    float_form: Path | None
    """For a dequantised bundle: the file's float form, with the new weights."""


def update_file(
    model: Path, bundle: Path, weights: Path | None, report: Report, out: Path, scratch: Path
) -> Updated:
    """Write `out` and its external data. `report` says how the bundle was made from `model`."""
    sources = fitting.read_sources(bundle)
    own = bundle / TARGETS[report.target].weights_file
    weights = weights or own
    checkpoint = fitting.under_keys(read_checkpoint(weights), sources, weights.name)
    tables = checkpoint
    if own.is_file() and (found := read_checkpoint(own)).keys() == sources.keys():
        fitting.check_tables(checkpoint, tables := found, sources)

    file = FileTensors(model, scratch / "changed")
    origin, codings = _float_form(file, scratch) if report.options.dequantize else (file, {})
    changes = fitting.put_weights(checkpoint, sources, origin)
    largest_steps = {} if origin is file else requantize(origin, codings, file)
    summary = Update(
        original_sha256=report.model_sha256,
        keys=len(sources),
        changed_keys=len(changes.keys),
        resized_keys=changes.resized,
        added_tensors=_write(file, out, report),
    )
    if largest_steps:
        summary.requantized = rounding_error(origin, largest_steps, out, scratch / "again")
    if not report.options.run_validation:
        return Updated(summary, bundle, None)

    float_form = None
    if origin is not file:
        (scratch / "tuned").mkdir()
        _write(origin, float_form := scratch / "tuned" / origin.path.name, report)
    copy = scratch / "bundle"
    ignore = shutil.ignore_patterns(*_BULK)
    shutil.copytree(bundle, copy, ignore=ignore, copy_function=shutil.copyfile)
    tensors = _as_in_the_file(sources, origin, checkpoint, tables)
    write_hashed(copy / own.name, TARGETS[report.target].encode_weights(tensors))
    return Updated(summary, copy, float_form)


def _float_form(file: FileTensors, scratch: Path) -> tuple[FileTensors, Codings]:
    """The file itself, if nothing in it is quantised."""
    (scratch / "float").mkdir()
    widened = widen(file.path, scratch / "float")
    if widened.file == file.path:
        return file, {}
    return FileTensors(widened.file, scratch / "floats"), widened.codings


def _write(file: FileTensors, out: Path, report: Report) -> list[str]:
    if not (resized := heads.resized_tensors(file)):
        return write_copy(file, out)
    added = write_copy(file, out, partial(heads.forget_shapes, resized=resized))
    heads.settle_outputs(file, out, report.options)
    return added


def _as_in_the_file(
    sources: fitting.Sources,
    file: FileTensors,
    checkpoint: Mapping[str, Entry],
    tables: Mapping[str, Entry],
) -> dict[str, Stored]:
    """The checkpoint, rounded to the types of the file and of the bundle."""
    tensors = {}
    for key, origins in sources.items():
        if all(map(steps.is_traceable, origins)):
            load = partial(steps.evaluate, origins[0], file.get)
            dtype, shape = steps.dtypes_of(origins[0])[0], checkpoint[key].shape
            shape = shape if steps.shape_of(origins[0]) else ()
        else:
            entry = tables[key] if tables[key].dtype in FLOATS else checkpoint[key]
            load, dtype, shape = partial(entry.load), entry.dtype, entry.shape
        tensors[key] = Stored(Value(dtype, shape, constant=Constant(load)))
    return tensors
