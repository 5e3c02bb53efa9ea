"""What a pipeline does with each column of its inputs, and rows that put that to the test."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import onnx_ir as ir

from unonnx.validation.classical.columns import DOMAIN, Column, Columns, follow_columns, numbers_of
from unonnx.validation.classical.paths import FORESTS, Paths, Wish
from unonnx.validation.tensors import Array, Tensors

# What one row is to have: for some columns of a node's operand, a value or one beside it.
Row = tuple[Columns, Sequence[Wish]]

_SOLVABLE = frozenset(map(np.dtype, (np.float32, np.float64, np.int32, np.int64)))
# How far rows are from the support vectors, as a share of those vectors' spread.
_SCATTER = 0.3


class Pipeline:
    """A graph with nodes of the domain."""

    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        self.has_forest = any(node.op_type in FORESTS for node in graph.all_nodes())
        self._known: dict[tuple[tuple[str, int], ...], Features] = {}

    def features(self, inputs: Tensors) -> "Features":
        """For inputs with as many columns as these."""
        widths = {
            name: math.prod(array.shape[1:])
            for name, array in inputs.items()
            if array.ndim in (1, 2) and array.dtype in _SOLVABLE
        }
        if (key := tuple(widths.items())) not in self._known:
            self._known[key] = Features(self._graph, widths, self._paths)
        return self._known[key]

    @cached_property
    def _paths(self) -> dict[ir.Node, Paths]:
        return {node: Paths(node) for node in self._graph if node.op_type in FORESTS}


class Features:
    def __init__(
        self, graph: ir.Graph, widths: Mapping[str, int], paths: Mapping[ir.Node, Paths]
    ) -> None:
        found = follow_columns(graph, widths)
        self._readers = [
            (node, columns)
            for node in graph
            if node.domain == DOMAIN and node.inputs and node.inputs[0] is not None
            if any(columns := found.get(node.inputs[0], []))
        ]
        self._forests = [(paths[node], columns) for node, columns in self._of(*FORESTS)]

    def _of(self, *operators: str) -> Iterator[tuple[ir.Node, Columns]]:
        return (reader for reader in self._readers if reader[0].op_type in operators)

    @cached_property
    def categories(self) -> dict[Column, list[float]]:
        """The values that encoders and trees look for. Where one rejects all others, only its."""
        known: dict[Column, set[float]] = defaultdict(set)
        demanded: dict[Column, set[float]] = {}
        for node, columns in self._of("OneHotEncoder", "LabelEncoder"):
            keys = numbers_of(node, "cats_int64s", "keys_int64s", "keys_floats", "keys_tensor")
            for column in filter(None, map(_unscaled, columns)):
                known[column].update(keys.tolist())
                if node.attributes.get_int("zeros") == 0:
                    demanded.setdefault(column, set(keys.tolist())).intersection_update(keys)
        for paths, columns in self._forests:
            for feature, value, _ in paths.categories():
                if plain := _unscaled(_at(columns, feature)):
                    known[plain].add(value)
        finite = {c: sorted(filter(math.isfinite, keys)) for c, keys in (known | demanded).items()}
        return {column: keys for column, keys in finite.items() if keys}

    def with_categories(self, inputs: Tensors, random: np.random.Generator) -> Tensors:
        """Each comes up, if there are enough rows."""
        inputs = {name: array.copy() for name, array in inputs.items()}
        for column, keys in self.categories.items():
            rows = len(array := inputs[column.input])
            drawn = random.permutation(np.resize(random.permutation(keys), rows))
            with np.errstate(all="ignore"):
                array[_cell(array.ndim, slice(None), column)] = drawn
        return inputs

    def unknown_categories(self) -> list[Row]:
        return [
            ([column], [Wish(0, value)])
            for column, keys in self.categories.items()
            for value in (keys[0] - 1, keys[-1] + 1)
        ]

    def at_thresholds(self, most: int, random: np.random.Generator) -> list[Row]:
        rows: list[Row] = [
            (columns, [Wish(at, threshold, side) for at in range(len(columns))])
            for node, columns in self._of("Binarizer")
            if (threshold := node.attributes.get_float("threshold", 0.0)) is not None
            for side in (0, 1, -1)
        ]
        return [*rows, *self._paths_to((0, 1, -1), most, random)][:most]

    def missing_values(self, most: int, random: np.random.Generator) -> list[Row]:
        """For each imputer, a row that lacks everything, and then those that lack one feature."""
        rows: list[Row] = []
        for node, columns in self._of("Imputer"):
            is_float = "imputed_value_floats" in node.attributes
            given = numbers_of(node, f"replaced_value_{'float' if is_float else 'int64'}")
            wishes = [Wish(at, given[0] if given.size else 0) for at in range(len(columns))]
            rows += [(columns, wishes), *((columns, [wish]) for wish in wishes[: most // 4])]
        return [*rows, *self._paths_to([None], most, random)][:most]

    def near_support_vectors(self, most: int, random: np.random.Generator) -> list[Row]:
        """Far from all of them, a radial kernel gives 0 whatever they are."""
        rows: list[Row] = []
        for node, columns in self._of("SVMClassifier", "SVMRegressor"):
            count = numbers_of(node, "vectors_per_class", "n_supports").sum()
            vectors = numbers_of(node, "support_vectors")
            if count > 0 and vectors.size and not vectors.size % count:
                vectors = vectors.reshape(count, -1)
                near = random.normal(vectors, _SCATTER * vectors.std(0))
                free = [None if _unscaled(c) in self.categories else c for c in columns]
                chosen = random.permutation(near)[:most].tolist()
                rows += ((free, [Wish(*each) for each in enumerate(row)]) for row in chosen)
        return rows[:most]

    def _paths_to(
        self, sides: Sequence[int | None], most: int, random: np.random.Generator
    ) -> Iterator[Row]:
        branches = [(forest, key) for forest in self._forests for key in forest[0].keys]
        for at in random.permutation(len(branches))[: math.ceil(most / len(sides))]:
            (paths, columns), key = branches[at]
            yield from ((columns, paths.to(key, side, random)) for side in sides)


def granted(inputs: Tensors, rows: Iterable[Row]) -> Tensors:
    """The inputs, with what each of their first rows wishes for."""
    wanted: dict[Column, dict[int, Wish]] = defaultdict(dict)
    for number, (columns, wishes) in enumerate(rows):
        for wish in wishes:
            if column := _at(columns, wish.feature):
                wanted[column][number] = wish
    inputs = {name: array.copy() for name, array in inputs.items()}
    for column, by_row in wanted.items():
        array, numbers = inputs[column.input], np.array(list(by_row))
        _, values, sides = np.array(list(by_row.values())).T
        is_finite = np.isfinite(values)
        solved = column.solve(values[is_finite], sides[is_finite], array.dtype)
        array[_cell(array.ndim, numbers[is_finite], column)] = solved
        if array.dtype.kind == "f":
            array[_cell(array.ndim, numbers[~is_finite], column)] = values[~is_finite]
    return inputs


def _at(columns: Columns, feature: int) -> Column | None:
    return columns[feature] if 0 <= feature < len(columns) else None


def _unscaled(column: Column | None) -> Column | None:
    return Column(column.input, column.index) if column and not column.is_scaled else None


def _cell(rank: int, rows: slice | Array, column: Column) -> tuple[slice | Array | int, ...]:
    return (rows, column.index)[:rank]
