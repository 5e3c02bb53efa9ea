"""Edges of the dynamic axes: 1, the least that runs, 0, and axes of one name that differ."""

import itertools
import re
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from functools import partial

from unonnx.validation.edges.trials import Trials, Unusable
from unonnx.validation.shapes import Shapes, axis_keys, is_mask, shapes_of, sizes_of
from unonnx.validation.signature import Signature

# How many inputs get an edge to themselves. A decoder has dozens of caches that are all alike.
_MAX_INPUTS = 4
_LINEAR_SEARCH = 16
_SHORT = 3


class Axes:
    """The dynamic axes of the base set, and its shapes with some of them changed."""

    def __init__(self, trials: Trials) -> None:
        self._keys = axis_keys(trials.signature)
        self._base = shapes_of(trials.base.inputs)
        self.sizes = sizes_of(trials.signature, self._base)
        self._pins = trials.pins
        others = (i for i in trials.signature.inputs if not is_mask(i))
        outside_masks = {key for input in others for key in self._keys[input.name]}
        totals = {key: self._terms(key, key in outside_masks) for key in self.sizes}
        self._totals = {
            key: terms for key, terms in totals.items() if terms and key not in self._pins
        }
        self.free = [key for key in self.sizes if key not in {*self._pins, *self._totals}]

    def at(self, key: str, size: int) -> list[Shapes]:
        """Shapes with an axis at this size: alone, then with those that may have to equal it."""
        alike = [other for other in self.free if self.sizes[other] == self.sizes[key]]
        candidates = [self.shapes({key: size}), self.shapes(dict.fromkeys(alike, size))]
        return candidates if len(alike) > 1 else candidates[:1]

    def shapes(self, changed: Mapping[str, int]) -> Shapes:
        sizes = self.sizes | dict(changed)
        for key, terms in self._totals.items():
            sizes[key] = sum(term if isinstance(term, int) else sizes[term] for term in terms)
        return {
            name: tuple(key if isinstance(key, int) else sizes[key] for key in keys)
            for name, keys in self._keys.items()
        }

    def places(self, key: str) -> list[tuple[str, int]]:
        pairs = ((name, enumerate(keys)) for name, keys in self._keys.items())
        return [(name, at) for name, keys in pairs for at, each in keys if each == key]

    def with_ones(self, places: list[tuple[str, int]]) -> list[Shapes]:
        """Shapes with 1 in these places. Short axes come first, since there are many such sets."""
        by_size = sorted({self.sizes[key] for key in self.free if self.sizes[key] > _SHORT})
        short = {k: _SHORT + by_size.index(n) for k in self.free if (n := self.sizes[k]) > _SHORT}
        return [
            {
                name: tuple(1 if (name, at) in places else size for at, size in enumerate(shape))
                for name, shape in shapes.items()
            }
            for shapes in (self.shapes(short), self._base)
        ]

    def _terms(self, key: str, is_outside_masks: bool) -> list[str | int]:
        """What an axis is the sum of, as a mask's is of past and new tokens."""
        named = [int(term) if term.isdecimal() else term for term in re.split(r"\s*\+\s*", key)]
        sums: list[list[str | int]] = [named] if len(named) > 1 else []
        if not is_outside_masks:
            lengths = [other for other in self.sizes if other != key and self.places(other)[0][1]]
            sums += (list(pair) for pair in itertools.combinations(lengths, 2))
        for terms in sums:
            sizes = [term if isinstance(term, int) else self.sizes.get(term) for term in terms]
            if None not in sizes and sum(filter(None, sizes)) == self.sizes[key]:
                return terms
        return []


def try_sizes(trials: Trials, axes: Axes, cached: Container[str] = ()) -> None:
    """`cached` names inputs that come of an earlier run, and so fit each other."""
    least = {}
    for key in axes.free:
        if trials.offer("one", f"{key} = 1", partial(trials.of_shapes, *axes.at(key, 1))):
            least[key] = 1
        elif size := _least_size(trials, axes, key):
            least[key] = size
            name = f"{key} = {size}, its least"
            trials.offer("least", name, partial(trials.of_shapes, *axes.at(key, size)))
    if len(axes.free) > 1:
        smallest = axes.shapes(dict.fromkeys(axes.free, 1)), axes.shapes(least)
        trials.offer("least", "every axis at its least", partial(trials.of_shapes, *smallest))
    _try_empty(trials, axes)
    for name, shapes in _broadcasts(axes, trials.signature, cached):
        trials.offer("broadcast", name, partial(trials.of_shapes, *shapes))


def _least_size(trials: Trials, axes: Axes, key: str) -> int | None:
    """Sizes are tried one by one, then in steps that grow, then between the last two."""

    def runs(size: int) -> bool:
        with suppress(Unusable):
            return bool(trials.of_shapes(*axes.at(key, size)))
        return False

    if trials.is_full("one"):
        return None
    ladder = itertools.chain(range(2, _LINEAR_SEARCH), (_LINEAR_SEARCH << n for n in range(20)))
    too_small, enough = 1, axes.sizes[key]
    for size in itertools.takewhile(lambda size: size < axes.sizes[key], ladder):
        if runs(size):
            enough = size
            break
        too_small = size
    while enough - too_small > 1:
        middle = (too_small + enough) // 2
        too_small, enough = (too_small, middle) if runs(middle) else (middle, enough)
    return enough if enough < axes.sizes[key] else None


def _try_empty(trials: Trials, axes: Axes) -> None:
    if trials.signature.pipeline:  # Its inputs are the columns of one table, whatever they declare.
        return
    for key in axes.free:
        trials.offer("empty", f"{key} = 0", partial(trials.of_shapes, *axes.at(key, 0)))
    # Programs that don't know a cache's sizes on the first step pass 0 for all of them.
    for input in [i for i in trials.signature.inputs if i.usage.is_joined][:_MAX_INPUTS]:
        own = [key for key in axes.free if {name for name, _ in axes.places(key)} == {input.name}]
        if len(own) > 1:
            shapes = axes.shapes(dict.fromkeys(own, 0))
            trials.offer("empty", f"{input.name} empty", partial(trials.of_shapes, shapes))


def _broadcasts(
    axes: Axes, signature: Signature, cached: Container[str]
) -> Iterator[tuple[str, list[Shapes]]]:
    """A name doesn't promise that two axes are equal: one may be 1. The names take turns."""
    # Masks first, which are made to be broadcast.
    inputs = sorted(signature.inputs, key=lambda input: not is_mask(input))
    unchecked = {each.name for each in inputs if each.usage.is_fused_cache or each.usage.is_square}
    names = [
        input.name for input in inputs if not (input.name in unchecked or input.name in cached)
    ]
    for turn in itertools.zip_longest(*(_broadcasts_of(axes, key, names) for key in axes.free)):
        yield from filter(None, turn)


def _broadcasts_of(axes: Axes, key: str, names: list[str]) -> Iterator[tuple[str, list[Shapes]]]:
    places = [place for place in axes.places(key) if place[0] in names]
    places.sort(key=lambda place: names.index(place[0]))
    if len(places) < 2 or axes.sizes[key] < 2:
        return
    is_repeated = len({name for name, _ in places}) < len(places)
    for name, at in places[:_MAX_INPUTS]:
        label = f"{name}[{at}]" if is_repeated else name
        yield f"{key} = 1 in {label} alone", axes.with_ones([(name, at)])
        if len(places) > 2:
            others = [other for other in places if other != (name, at)]
            yield f"{key} = 1 except in {label}", axes.with_ones(others)
