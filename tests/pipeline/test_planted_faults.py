"""No miss: every planted fault gives `mismatch`, at the node and the line that hold it."""

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file, save_file

from tests.pipeline.models import edit, generate_beside, source_of
from tests.pipeline.network import BLOCKS, build_network
from tests.support import require_program
from unonnx.codegen.source.source_map import SourceMap

CONVS = ["/stem/Conv", "/refine/Conv"]
LINEARS = [f"/blocks.{at}/{name}/MatMul" for at in range(BLOCKS) for name in ("mix", "up", "down")]
LINEARS += ["/head/MatMul"]
NORMS = [f"/blocks.{at}/norm/LayerNormalization" for at in range(BLOCKS)]

CHANGES = {
    "scaled": ("weight", lambda weight: weight * weight.dtype.type(1.02)),
    "dropped bias": ("bias", np.zeros_like),
    "swapped axes": ("weight", lambda weight: weight.swapaxes(-1, -2).copy()),
}
WEIGHT_FAULTS = [
    (change, node)
    for change in CHANGES
    for node in CONVS + LINEARS + (NORMS if change != "swapped axes" else [])
]
SOURCE_FAULTS = [
    ("transpose(1, 2)", "transpose(2, 3)", "/blocks.0/Transpose"),
    ("transpose(1, 2)", "transpose(1, 2)[:, :1]", "/blocks.0/Transpose"),
    ("dim=-1", "dim=2", "/blocks.0/Softmax"),
    ("eps=1e-6", "eps=1e-2", NORMS[0]),
    ("padding=2", "padding=1", CONVS[0]),
    ("padding=2", "padding=2, padding_mode='reflect'", CONVS[0]),
    ("count_include_pad=False", "count_include_pad=True", "/AveragePool"),
    ("tanh(", "sigmoid(", "/blocks.0/Tanh"),
    ("tanh(", "no_such_function(", "/blocks.0/Tanh"),
    ("self.head(x)", "self.head(x) * 1.02", "/head/MatMul"),
]


def convert(folder, seed, target="pytorch", dtype=np.float32):
    onnx.save(build_network(seed, dtype), folder / "model.onnx")
    return folder / "model.onnx", generate_beside(folder / "model.onnx", target)


def change_weight(bundle, change, node):
    """Returns the path of the layer."""
    layer = node[1:].rpartition("/")[0].replace("/", ".")
    part, changed = CHANGES[change]
    weights = load_file(bundle / "weights.safetensors")
    weights[f"{layer}.{part}"] = changed(weights[f"{layer}.{part}"])
    save_file(weights, bundle / "weights.safetensors")
    return layer


def blamed_line(report, bundle):
    return source_of(bundle).read_text().splitlines()[report.divergence.line - 1]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_without_a_fault_every_layer_matches(check, tmp_path, dtype):
    report = check(*convert(tmp_path, 0, dtype=dtype), layers=True)
    assert (report.verdict, report.divergence) == ("match", None), report.reason
    layers = report.input_sets[0].layers
    assert {layer.verdict for layer in layers} == {"match"}
    assert {*CONVS, *LINEARS, *NORMS} <= {layer.node for layer in layers}


@pytest.mark.parametrize(("change", "node"), WEIGHT_FAULTS)
def test_a_wrong_weight_is_found_at_its_node_line_and_pass(check, tmp_path, change, node):
    model, bundle = convert(tmp_path, seed=WEIGHT_FAULTS.index((change, node)))
    layer = change_weight(bundle, change, node)
    report = check(model, bundle)
    found = report.divergence
    assert (report.verdict, found.node, found.module) == ("mismatch", node, layer)
    assert f"self.{layer.rpartition('.')[2]}(" in blamed_line(report, bundle)
    if layer.startswith("blocks"):
        assert (found.pass_number, found.pass_count) == (int(layer.split(".")[1]) + 1, BLOCKS)
    assert [each.node for each in report.input_sets[0].layers if each.verdict != "match"] == [node]


@pytest.mark.parametrize(("old", "new", "node"), SOURCE_FAULTS)
def test_a_wrong_line_is_found_after_lines_have_moved(check, tmp_path, old, new, node):
    model, bundle = convert(tmp_path, seed=SOURCE_FAULTS.index((old, new, node)))
    edit(bundle, "import torch\n", "import torch\n\n# é (\nUNUSED = [\n    1,\n]\n")
    line = edit(bundle, old, new)
    report = check(model, bundle)
    assert (report.verdict, report.divergence.node) == ("mismatch", node)
    # A setting is written where the layer is made, and goes wrong where the layer is called.
    edited = source_of(bundle).read_text().splitlines()[line - 1].strip()
    if edited.startswith("self."):
        assert f"{edited.split()[0]}(" in blamed_line(report, bundle)
    else:
        assert report.divergence.line == line


def test_instances_that_run_in_another_order_are_not_blamed(check, tmp_path):
    model, bundle = convert(tmp_path, 0)
    source_map = SourceMap.read(bundle)
    for region in source_map.expressions:
        region.probes.reverse()
    source_map.write(bundle)
    layers = check(model, bundle, layers=True).input_sets[0].layers
    assert {layer.verdict for layer in layers} == {"match"}
    assert [layer.pass_number for layer in layers if layer.node in NORMS] == [1, 2, 3, 4]


def test_two_percent_is_found_in_float16(check, tmp_path):
    model, bundle = convert(tmp_path, 0, dtype=np.float16)
    change_weight(bundle, "scaled", "/blocks.1/up/MatMul")
    report = check(model, bundle)
    assert report.verdict == "mismatch"
    assert report.divergence.covered_nodes == ["/blocks.1/up/MatMul", "/blocks.1/up/Add"]


def test_burn_faults_are_found_at_their_nodes_and_lines(check, tmp_path):
    """One crate holds them all, since each build takes many seconds."""
    require_program("cargo")
    model, bundle = convert(tmp_path, 0, "burn")
    edit(bundle, "extern crate alloc;", "// Edited.\n\nextern crate alloc;")
    edit(bundle, "with_epsilon(1e-6)", "with_epsilon(1e-2)")
    source = source_of(bundle).read_text()
    lines = {
        "Transpose": edit(bundle, "swap_dims(1, 2)", "swap_dims(2, 3)"),
        "norm/LayerNormalization": source[: source.index("self.norm.forward")].count("\n") + 1,
        "Tanh": edit(bundle, ".tanh()", ".sin()"),
    }
    head_line = edit(bundle, "linear(&self.head, x)", "linear(&self.head, x) * 1.02")
    report = check(model, bundle, "burn")
    found = report.divergence
    assert report.verdict == "mismatch"
    assert (found.node, found.file) == ("/blocks.0/Transpose", "src/lib.rs"), report.notes
    wrong = [layer for layer in report.input_sets[0].layers if layer.verdict != "match"]
    assert [(layer.node, layer.line, layer.pass_number) for layer in wrong] == [
        *(
            (f"/blocks.{at}/{name}", line, at + 1)
            for at in range(BLOCKS)
            for name, line in lines.items()
        ),
        ("/head/MatMul", head_line, 1),
    ]
