"""Check a checkpoint against a bundle's keys, and put its values into the file's tensors."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from unonnx.codegen.bundle.weights_map import WEIGHTS_MAP_FILE
from unonnx.codegen.ir.dtypes import FLOATS, Array
from unonnx.errors import UsageError
from unonnx.updating import steps
from unonnx.updating.checkpoints import Entry
from unonnx.updating.steps import Step
from unonnx.updating.tensors import Address, FileTensors, is_same
from unonnx.wording import some_of

Sources = Mapping[str, list[Step]]

# What DistributedDataParallel, torch.compile and peft put before every key.
_WRAPPERS = ("module.", "_orig_mod.", "base_model.model.")
_ADAPTER_PARTS = {"base_layer", "lora_A", "lora_B", "lora_embedding_A", "modules_to_save"}
_MOST_NAMED = 5


@dataclass
class Changes:
    keys: list[str] = field(default_factory=list)
    resized: list[str] = field(default_factory=list)


def read_sources(bundle: Path) -> Sources:
    try:
        sources: Sources = json.loads((bundle / WEIGHTS_MAP_FILE).read_bytes())["keys"]
    except FileNotFoundError:
        raise UsageError(
            f"The bundle has no {WEIGHTS_MAP_FILE}, which says where each weight came from. "
            "Convert the model again, and save your weights under the new bundle's keys."
        ) from None
    except (ValueError, KeyError, TypeError):
        raise UsageError(f"The bundle's {WEIGHTS_MAP_FILE} is damaged.") from None
    return sources


def under_keys(given: dict[str, Entry], keys: Collection[str], name: str) -> dict[str, Entry]:
    """The checkpoint called `name`, if it has just these keys once a wrapper's prefix is gone."""
    extra = [key for key in given if key not in keys]
    if any(_ADAPTER_PARTS.intersection(key.split(".")) for key in extra):
        raise UsageError(
            f"{name} holds adapters that aren't merged. Merge them first, with peft's "
            "`model.merge_and_unload()`, and save that model's whole state_dict."
        )
    for prefix in _WRAPPERS:
        if extra and all(key.startswith(prefix) for key in given):
            return under_keys({k.removeprefix(prefix): v for k, v in given.items()}, keys, name)
    missing = [key for key in keys if key not in given]
    faults = [f"it lacks {_some(missing)}"] * bool(missing)
    faults += [f"the bundle has no {_some(extra)}"] * bool(extra)
    if faults:
        raise UsageError(f"{name} doesn't have the bundle's keys: {', and '.join(faults)}.")
    return given


def _some(keys: list[str]) -> str:
    return some_of(map(repr, keys), _MOST_NAMED)


def put_weights(checkpoint: Mapping[str, Entry], sources: Sources, file: FileTensors) -> Changes:
    changes = Changes()
    traceable = {k: v for k, v in sources.items() if all(map(steps.is_traceable, v))}
    for key, origins in traceable.items():
        value = _checked(key, checkpoint[key], origins[0])
        old = steps.evaluate(origins[0], file.get_original)
        if is_same(_widened(value, old), _widened(old, value)):
            continue
        _check_finite(key, value, old, origins[0])
        changes.keys.append(key)
        changes.resized += [key] * (value.shape != old.shape)
        del old
        try:
            for origin in origins:
                steps.undo(origin, value, file)
        except steps.FixedSize:
            raise _misshapen(key, value.shape, origins[0]) from None
    _check_all_arrived(checkpoint, traceable, file)
    return changes


def check_tables(
    checkpoint: Mapping[str, Entry], own: Mapping[str, Entry], sources: Sources
) -> None:
    """A table that the compiler worked out has no place in the file, so it may not change."""
    for key, origins in sources.items():
        if not all(map(steps.is_traceable, origins)) and own[key].dtype in FLOATS:
            old, new = own[key].load(), checkpoint[key].load()
            with np.errstate(over="ignore"):
                is_kept = is_same(old.astype(new.dtype).astype(old.dtype), new.astype(old.dtype))
            if not is_kept:
                raise UsageError(
                    f"{key!r} has changed, but it is a fixed table that the file computes."
                )


def _widened(array: Array, other: Array) -> Array:
    if array.dtype == other.dtype:
        return array
    return array.astype(np.float64 if array.dtype in FLOATS else np.int64)


def _checked(key: str, entry: Entry, origin: Step) -> Array:
    value, shape, dtype = entry.load(), steps.shape_of(origin), steps.dtypes_of(origin)[0]
    if (value.dtype in FLOATS) != (dtype in FLOATS):
        raise UsageError(f"{key!r} is {value.dtype.name}, but the bundle's is {dtype.name}.")
    if shape == () and value.size == 1:  # Burn has no rank 0.
        return value.reshape(())
    if value.ndim != len(shape) or (value.shape != shape and not value.size):
        raise _misshapen(key, value.shape, origin)
    return value


def _misshapen(key: str, shape: tuple[int, ...], origin: Step) -> UsageError:
    return UsageError(
        f"{key!r} has the shape {list(shape)}, but the file fixes it at "
        f"{list(steps.shape_of(origin))}."
    )


def _rounded(value: Array, origin: Step) -> Array:
    """As the bundle would have it, were it made from the new file."""
    with np.errstate(over="ignore", invalid="ignore"):
        for dtype in reversed(steps.dtypes_of(origin)):
            value = value.astype(dtype, copy=False)
    return value


def _check_finite(key: str, value: Array, old: Array, origin: Step) -> None:
    """A mask may hold infinities, but only where it did before."""
    rounded = _rounded(value, origin)
    if value.dtype not in FLOATS:
        if not np.array_equal(rounded, value):
            raise UsageError(f"{key!r} has values that don't fit the file's {rounded.dtype.name}.")
        return
    is_new = ~np.isfinite(rounded)
    if old.shape == value.shape:
        is_new &= rounded != old
    if count := np.count_nonzero(is_new):
        are_finite = np.isfinite(value[is_new]).all()
        what = "are too large for the file's type" if are_finite else "are NaN or infinite"
        raise UsageError(f"{count:,} of the values of {key!r} {what}.")


def _check_all_arrived(
    checkpoint: Mapping[str, Entry], sources: Sources, file: FileTensors
) -> None:
    """Two keys may come from one tensor, and then the later would overwrite the earlier."""
    for key, origins in sources.items():
        for origin in origins:
            names = [r["name"] for r in steps.reads(origin) if Address.of(r) in file.changed]
            if not names:
                continue
            wanted = _rounded(_checked(key, checkpoint[key], origin), origin)
            try:
                has_arrived = np.array_equal(
                    steps.evaluate(origin, file.get), wanted, equal_nan=True
                )
            except (steps.FixedSize, ValueError, IndexError):
                has_arrived = False
            if not has_arrived:
                raise UsageError(
                    f"{key!r} and another key are one tensor in the file, {names[0]!r}, but have "
                    "different values now. Keep them equal while you train."
                )
