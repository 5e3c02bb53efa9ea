"""Whether a run fits in memory, worked out before anything is allocated for it."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from unonnx.processes.failures import HostFailed, memory_limit
from unonnx.report import HostFault
from unonnx.validation.errors import NotRun
from unonnx.validation.shapes import Shapes, sizes_of
from unonnx.validation.signature import Signature

MAX_GENERATED_BYTES = 2**30
# An input is drawn in 64 bits and copied for each side. An output is compared in float64.
_BYTES_PER_INPUT_ELEMENT = 24
_BYTES_PER_OUTPUT_ELEMENT = 64


def check_generated(signature: Signature, shapes: Shapes) -> None:
    """Raises NotRun or HostFailed for inputs that are too large to make."""
    sizes = {i.name: math.prod(shapes[i.name]) * i.dtype.itemsize for i in signature.inputs}
    if (total := sum(sizes.values())) > MAX_GENERATED_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise NotRun(
            f"The inputs are too large to generate: {total:,} bytes, where the limit is "
            f"{MAX_GENERATED_BYTES:,}. {largest!r} has the shape {list(shapes[largest])}.",
            "give_inputs",
        )
    check_fit(signature, shapes)


def check_fit(signature: Signature, shapes: Shapes) -> None:
    """Raises HostFailed if the inputs, and the values that the model declares, can't fit."""
    sizes = sizes_of(signature, shapes)
    needed = _BYTES_PER_INPUT_ELEMENT * sum(map(math.prod, shapes.values()))
    largest_inside = 0
    for value in signature.declared:
        count = math.prod(a if isinstance(a, int) else sizes.get(a or "", 1) for a in value.axes)
        if value.is_output:
            needed += _BYTES_PER_OUTPUT_ELEMENT * count
        else:
            largest_inside = max(largest_inside, count * value.itemsize)
    if needed + largest_inside > memory_bytes():
        raise _no_room("the model's declared sizes", needed + largest_inside)


def most_output_elements() -> int:
    return memory_bytes() // _BYTES_PER_OUTPUT_ELEMENT


def too_many_outputs(count: int) -> HostFailed:
    return _no_room(f"{count:,} output elements", count * _BYTES_PER_OUTPUT_ELEMENT)


@cache
def memory_bytes() -> int:
    """The least of what the machine has, and what its container and this process are allowed."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), memory_limit()]
    with suppress(OSError, ValueError):  # There is no container, or its limit is "max".
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(filter(None, limits))


def _no_room(what: str, needed: int) -> HostFailed:
    detail = (
        f"Validating {what} takes about {needed:,} bytes of memory, "
        f"and there are {memory_bytes():,}."
    )
    return HostFailed(HostFault(cause="out_of_memory", detail=detail))
