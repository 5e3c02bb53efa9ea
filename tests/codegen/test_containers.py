"""Sequences and optionals as a model's inputs and outputs."""

import numpy as np
import pytest
import torch

from tests.codegen.harness import Suite, case, convert, model_of, pytorch, source_of
from unonnx.errors import ConversionError


def _rows(*shapes, dtype=np.float32):
    random = np.random.default_rng(len(shapes))
    return [random.normal(0, 3, shape).astype(dtype) for shape in shapes]


ADDED_IF_THERE = """(float[N,3] x, optional(float[N,3]) extra) => (float[N,3] y) {
    has = OptionalHasElement(extra)
    y = If(has) <then_branch = t () => (a) { e = OptionalGetElement(extra)  a = Add(x, e) },
        else_branch = e () => (b) { b = Identity(x) }> }"""


class TestContainers(Suite):
    snapshot = "containers"
    cases = (
        case(
            "rows_out",
            "(float[N,3] x) => (seq(float[1,3]) rows) { r = Relu(x)  rows = SplitToSequence(r) }",
        ),
        case(
            "mapped",
            """(seq(float[N,3]) images) => (seq(float[N,2]) features, count) {
                features = SequenceMap(images) <body = b (float[N,3] x) => (float[N,2] y) {
                    y = MatMul(x, w) }>
                count = SequenceLength(images) }""",
            weights={"w": (3, 2)},
            inputs=[{"images": _rows((2, 3), (5, 3), (1, 3))}, {"images": _rows((4, 3))}],
        ),
        case(
            "grown_and_joined",
            """(seq(int64[N]) items, int64[2] x) => (seq(int64[N]) grown, joined, last) {
                grown = SequenceInsert(items, x)  joined = ConcatFromSequence<axis=0>(grown)
                at = Constant<value_int=-1>()  last = SequenceAt(grown, at) }""",
            inputs=[{"items": _rows(3, 1, dtype=np.int64)}, {"items": []}],
        ),
        case(
            "added_if_there",
            ADDED_IF_THERE,
            inputs=[{"extra": _rows((3, 3))[0]}, {"extra": None}],
        ),
        case(
            "passed_on",
            """(optional(float[N]) a, optional(seq(float[N])) b, float x)
                => (optional(float[N]) y, optional(seq(float[N])) z, optional(float) always) {
                y = Identity(a)  z = Identity(b)  always = Optional(x) }""",
            inputs=[{"a": _rows(2)[0], "b": None}, {"a": None, "b": _rows(2, 3)}],
        ),
        case(
            "there_or_not",
            """(bool keep, optional(float[2]) given) => (optional(float[2]) y) {
                y = If(keep) <then_branch = t () => (optional(float[2]) a) { a = Identity(given) },
                    else_branch = e () => (optional(float[2]) b) {
                        b = Optional<type=float[2]>() }> }""",
            inputs=[
                {"keep": True, "given": _rows(2)[0]},
                {"keep": True, "given": None},
                {"keep": False, "given": _rows(2)[0]},
            ],
        ),
        case(
            "always_empty",
            """(float x) => (y, seq(float[N]) none, optional(int64[N]) nothing) {
                y = Neg(x)  none = SequenceEmpty()  nothing = Optional<type=int64[N]>() }""",
        ),
    )


def test_only_python_mixes_ranks_in_a_list(tmp_path):
    made = case("mixed", "(float[2] a, float[2,3] b) => (y) { y = SequenceConstruct(a, b) }")
    made.verify(pytorch.run(made, convert(made.model, tmp_path, "pytorch")))
    with pytest.raises(ConversionError, match="different ranks; convert to pytorch"):
        source_of(made.model, "burn")


def test_a_returned_list_shares_no_memory_with_the_given_one(tmp_path):
    model = model_of("(seq(float[2]) xs) => (seq(float[2]) ys) { ys = Identity(xs) }")
    module = pytorch.import_bundle(convert(model, tmp_path, "pytorch"))
    (given,) = module.example_inputs()
    before = given[0].clone()
    module.load()(given)[0].add_(1)
    assert torch.equal(given[0], before)
