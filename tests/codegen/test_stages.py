"""What each stage of the compiler hands to the next."""

import os

import onnx
import pytest

import unonnx
from tests.codegen.harness import convert, model_of
from tests.pipeline.network import BLOCKS, build_network
from unonnx.codegen import compiler
from unonnx.codegen.emit.build import build
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.verify import BrokenGraph
from unonnx.codegen.passes import tidy
from unonnx.codegen.structure.places import Place
from unonnx.options import Options

CHAIN = model_of("(float[3] x) => (y) { a = Exp(x)  y = Sin(a) }")


def tree_of(model, folder, target):
    return compiler.recover(compiler.lower(model, folder, target, Options()), Options())


def test_the_tree_gives_each_layer_its_key(tmp_path):
    target = compiler.TARGETS["pytorch"]
    tree = tree_of(build_network(0), tmp_path, target)
    ownership, keys = tree.ownership, set()
    for layer, place in ownership.layers.items():
        for weight in layer.operands[1:]:
            modules = ownership.lineages[ownership.holdings[weight].module][1:]
            places = [*map(ownership.children.get, modules), place]
            keys.add(".".join(str(x) for p in places for x in (p.name, p.index) if x is not None))
    assert Place("blocks", BLOCKS - 1, is_exact=True) in ownership.children.values()
    assert keys == {key.rpartition(".")[0] for key in build(tree, target, Options()).tensors}


def test_a_weight_that_two_modules_read_is_held_by_the_one_around_them(tmp_path):
    text = """(float[N,3] x) => (y) {
        ["/outer/a/Mul"] p = Mul(x, shared)  ["/outer/a/Add"] q = Add(p, one)
        ["/outer/b/Mul"] r = Mul(q, shared)  ["/outer/b/Add"] y = Add(r, other) }"""
    model = model_of(text, weights={"shared": (3,), "one": (3,), "other": (3,)})
    ownership = tree_of(model, tmp_path, compiler.TARGETS["burn"]).ownership
    assert {h.place.name: (h.module.scope, h.is_tied) for h in ownership.holdings.values()} == {
        "shared": (("outer",), True),
        "one": (("outer", "a"), False),
        "other": (("outer", "b"), False),
    }


@pytest.mark.parametrize("target", compiler.TARGETS.values(), ids=compiler.TARGETS)
def test_building_leaves_the_tree_as_it_is(target, tmp_path):
    tree = tree_of(build_network(0), tmp_path, target)
    before = [list(module.body.nodes) for module in tree.root.walk()]
    first, second = (target.print(build(tree, target, Options())) for _ in range(2))
    assert "for block in" in first.map.text
    assert first == second
    assert [module.body.nodes for module in tree.root.walk()] == before


def test_a_pass_that_breaks_the_graph_fails_a_test(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "settle_half_turns", lambda body: body.nodes.reverse())
    with pytest.raises(BrokenGraph, match="before it is made"):
        convert(CHAIN, tmp_path, "pytorch")


def test_a_simplifier_that_does_not_settle_fails_a_test_but_not_a_user(tmp_path, monkeypatch):
    monkeypatch.setitem(tidy.RULES, "sin", [lambda node: ops.unary("sin", node.operands[0])])
    with pytest.raises(AssertionError, match="hasn't settled"):
        convert(CHAIN, tmp_path, "pytorch")
    unonnx.generate(tmp_path / "model.onnx", tmp_path / "out")
    assert "torch.sin(torch.exp(x))" in (tmp_path / "out" / "model.py").read_text()


@pytest.mark.parametrize(
    ("script", "cause"),
    [(None, "could not be started"), ("echo 'not installed' >&2; exit 1", "(not installed)")],
)
def test_a_failed_rustfmt_gets_a_note(script, cause, tmp_path, monkeypatch):
    if script:
        (tmp_path / "rustfmt").write_text(f"#!/bin/sh\n{script}\n")
        os.chmod(tmp_path / "rustfmt", 0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    onnx.save(CHAIN, tmp_path / "model.onnx")
    (note,) = unonnx.generate(tmp_path / "model.onnx", tmp_path / "out", "burn").notes
    assert note.startswith("rustfmt") and cause in note
    assert "x.exp().sin()" in (tmp_path / "out" / "src" / "lib.rs").read_text()
