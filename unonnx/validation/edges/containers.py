"""Edges of sequences and optionals: short ones, longer ones, and none."""

from functools import partial

import numpy as np

from unonnx.validation.edges.trials import Trials
from unonnx.validation.tensors import flattened, items_of

_MAX_INPUTS = 4


def try_containers(trials: Trials) -> None:
    ports = [port for port in trials.signature.ports if port.is_sequence or port.is_optional]
    given = trials.base.inputs
    for port in ports[:_MAX_INPUTS]:
        own = {each.name for each in port.tensors_in(given)}
        others = {name: array for name, array in given.items() if name not in own}
        trials.offer("empty", f"{port.name} empty", partial(trials.of_inputs, others))
    # Sequences that are walked side by side must change together.
    sequences = {port.name: items_of(port.name, given) for port in ports if port.is_sequence}
    plain = {name: array for name, array in given.items() if name not in flattened(sequences)}
    if sequences:
        single = flattened({name: items[:1] for name, items in sequences.items()})
        trials.offer("one", "sequences of 1", partial(trials.of_inputs, plain | single))
        longer = {name: [*items, *map(np.flip, items)] for name, items in sequences.items()}
        doubled = plain | flattened({n: list(map(np.array, items)) for n, items in longer.items()})
        trials.offer("large", "sequences twice as long", partial(trials.of_inputs, doubled))
    if len(ports) > 1:
        names = {each.name for port in ports for each in port.tensors_in(given)}
        rest = {name: array for name, array in given.items() if name not in names}
        trials.offer("empty", "every sequence and optional empty", partial(trials.of_inputs, rest))
