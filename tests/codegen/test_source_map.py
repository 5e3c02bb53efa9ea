"""The source map points at the right code in the formatted file."""

import ast
import re
from pathlib import Path

import onnx
import pytest

from tests.codegen.harness import convert, model_of
from tests.codegen.harness.bundles import SOURCES
from tests.pipeline.network import BLOCKS, build_network
from tests.support import require_program
from unonnx.codegen.source.source_map import SourceMap
from unonnx.codegen.source.tokens import Tokens
from unonnx.validation.layers.alignment import EditedSource

HARD_CASES = sorted((Path(__file__).parent / "hard_cases").iterdir())
each_target = pytest.mark.parametrize("target", ["pytorch", "burn"])


def map_of(model, folder, target):
    if target == "burn":
        require_program("rustfmt")
    bundle = convert(model, folder, target)
    source_map = SourceMap.read(bundle)
    assert source_map.text == (bundle / SOURCES[target]).read_text()
    return source_map


@each_target
def test_a_node_has_its_expression_in_every_instance(target, tmp_path):
    source_map = map_of(build_network(0), tmp_path, target)
    (region,) = (r for r in source_map.expressions if r.probes[0].operator == "Tanh")
    code = source_map.text[region.start : region.stop]
    assert re.fullmatch(r"torch\.tanh\(.*\)|.*\.tanh\(\)", code)
    assert code in source_map.text.splitlines()[region.line - 1]
    places = [(probe.node, probe.module) for probe in region.probes]
    assert places == [(f"/blocks.{at}/Tanh", f"blocks.{at}") for at in range(BLOCKS)]


@each_target
def test_regions_are_whole_expressions_that_can_be_probed(target, tmp_path):
    regions = 0
    for case in HARD_CASES:
        source_map = map_of(onnx.load(case / "model.onnx"), tmp_path / case.name, target)
        text, lines = source_map.text, source_map.text.splitlines()
        for name, line in source_map.definitions.items():
            own = name.rpartition(".")[2]
            assert re.match(
                rf"\s*(class |def |pub struct |pub |fn |self\.)?{own}\b", lines[line - 1]
            )
        sites = EditedSource(source_map, text).sites()
        for region, site in zip(source_map.expressions, sites, strict=True):
            assert site.span == (region.start, region.stop), (case.name, region)
            assert site.line == region.line == text.count("\n", 0, region.start) + 1
            if target == "pytorch":
                ast.parse(f"({text[region.start : region.stop]})", mode="eval")
            regions += 1
    assert regions > 100


@each_target
def test_a_check_has_the_line_that_raises(target, tmp_path):
    text = """(float[N] x) => (y) {
        n = Size(x)  one = Constant<value = int64 {1}>()  is_one = Equal(n, one)
        [choice] y = If(is_one) <
            then_branch = a () => (p) { p = Exp(x) },
            else_branch = b () => (q) { bad = Constant<value = int64[2] {2, 3}>()
                                        five = Constant<value = float[5] {1, 2, 3, 4, 5}>()
                                        q = Reshape(five, bad) }> }"""
    source_map = map_of(model_of(text), tmp_path, target)
    (check,) = source_map.checks
    line = source_map.text.splitlines()[check.line - 1].strip()
    assert line.startswith("raise ValueError(" if target == "pytorch" else "assert!(")
    assert check.probes[0].node == "choice"


@pytest.mark.parametrize(
    ("language", "draft", "formatted"),
    [
        ("python", "x = f(a, b) + c", "x = (\n    f(\n        a,\n        b,\n    )\n    + c\n)"),
        ("rust", "use a::{C, b};\nm(|_| f(a))", "use a::{b, C};\nm(|_| {\n    f(a,)\n})"),
    ],
)
def test_formatting_changes_no_stable_token(language, draft, formatted):
    """Otherwise the two would be lined up by a search, which is slow for a long file."""
    assert Tokens(draft, language).stable == Tokens(formatted, language).stable
