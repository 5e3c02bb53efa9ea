"""Whatever a model calls things stays text: it can't break the source, or become part of it."""

import keyword
import random
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.codegen.harness import Case, Suite, convert, pytorch

_PIECES = [
    *keyword.kwlist,
    *[
        "self",
        "Self",
        "fn",
        "match",
        "mod",
        "type",
        "crate",
        "forward",
        "training",
        "torch",
        "F",
        "nn",
        "Tensor",
        "Model",
        "Linear",
        "x",
    ],
    *[
        "device",
        "dtype",
        "weight",
        "bias",
        "load",
        "math",
        "range",
        "module",
        "activation",
        "new",
        "record",
        "0",
        "1",
        "007",
    ],
    *"\"'`\\{}()[]<>|#$%&;:*=/.,_- \n\r\t\x01\x02\u202e\u00e9\u00b2\u0663\U0001f600",
    *['"""', "*/", "//", "{}", "{0}", "$x", "</script>", "\nplanted(13)\n", '"); planted(13); ("'],
]
_COUNT = 14
_texts = st.lists(st.sampled_from(_PIECES), min_size=1, max_size=4).map("".join)


def _case(name, texts):
    """Two alike modules, with a layer, a bare weight and a dynamic axis, all named by `texts`."""
    x, z, y, axis, parent, first, second, layer, weight, kind, *values = texts
    data = np.random.default_rng(0)
    nodes, weights, value = [], [], x
    for at, child in enumerate((first, second)):
        scope = f"{parent}.{child}"
        matrix, vector = f"{scope}.{layer}.weight", f"{scope}.{weight}"
        for key, shape in ((matrix, (3, 3)), (vector, (3,))):
            weights.append(onnx.numpy_helper.from_array(data.normal(size=shape).astype("f"), key))
        product, total = values[2 * at : 2 * at + 2]
        nodes += [
            onnx.helper.make_node(
                "MatMul", [value, matrix], [product], f"/{parent}/{child}/{layer}/{at}"
            ),
            onnx.helper.make_node(
                "Mul", [product, vector], [total], f"{child}{at}", doc_string=kind
            ),
        ]
        scopes = {"name_scopes": ["", parent, scope, "mul"], "class_hierarchy": [kind] * 4}
        onnx.helper.set_metadata_props(
            nodes[-1], {f"pkg.torch.onnx.{k}": repr(v) for k, v in scopes.items()}
        )
        value = total
    nodes.append(onnx.helper.make_node("Sub", [value, z], [y]))
    x_, z_, y_ = (onnx.helper.make_tensor_value_info(n, 1, [axis, 3], kind) for n in (x, z, y))
    graph = onnx.helper.make_graph(nodes, kind, [x_, z_], [y_], weights, kind)
    model = onnx.helper.make_model(
        graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 21)]
    )
    return Case(name, model, [{n: data.normal(size=(2, 3)).astype("f") for n in (x, z)}])


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(_texts, min_size=_COUNT, max_size=_COUNT, unique=True))
def test_any_names_give_the_same_computation(texts):
    example = _case("any", texts)
    with tempfile.TemporaryDirectory() as folder:
        bundle = convert(example.model, Path(folder), "pytorch")
        example.verify(pytorch.run(example, bundle))
        source, readme = (bundle / "model.py").read_text(), (bundle / "README.md").read_text()
        assert pytorch.lint([bundle]) == ""
    assert source.isascii() and "(13)" not in source
    rows = [line for line in readme.splitlines() if line.startswith("| `")]
    assert len(rows) == 3
    assert all(re.fullmatch(r"(\| `[^`|<>]+` ){3}\|", row) for row in rows)


def _seeded(seed):
    draw = random.Random(seed)
    texts = ("".join(draw.choices(_PIECES, k=draw.choice([1, 1, 2, 3]))) for _ in range(99))
    return _case(f"names_{seed}", list(dict.fromkeys(texts))[:_COUNT])


class TestSeededNames(Suite):
    cases = tuple(map(_seeded, range(40)))
