"""Small ONNX files, and bundles for them."""

import textwrap

import onnx

import unonnx

DENSE = """
    dense (float[batch, 3] x) => (float[batch, 2] y)
    <float[3, 2] weight = {1, -2, 3, 0.5, -1, 2}, float[2] bias = {0.25, -0.5}>
    { product = MatMul(x, weight)  sum = Add(product, bias)  y = Tanh(sum) }
"""
DOUBLE = "double_it (float[n] x) => (float[n] y) { y = Add(x, x) }"
ENDLESS = """g (float[2] x) => (float[2] y) <bool yes = {1}, float two = {2}> {
    y = Loop("", yes, x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w)
        { w = Sin(v)  top = ReduceMax<keepdims = 0>(w)  d = Less(top, two) }>
}"""
UNSUPPORTED = """
    unsupported (float[2] x) => (float[2] y)
    { [first] a = acme.Frobnicate(x)  [second] y = acme.Defrobnicate(a) }
"""


def save_model(folder, graph, opset=21):
    """Write a graph, given in ONNX's text syntax, to model.onnx in the folder."""
    domains = ', "acme": 1' if "acme." in graph else ""
    header = f'<ir_version: 10, opset_import: ["": {opset}{domains}]>'
    path = folder / "model.onnx"
    onnx.save(onnx.parser.parse_model(header + graph), path)
    return path


def save_torch_bundle(folder, forward):
    """Write a bundle whose model is the function `forward`, given as source."""
    bundle = folder / "bundle"
    bundle.mkdir(exist_ok=True)
    source = (
        f"import torch\n{textwrap.dedent(forward)}\ndef load(device=None):\n    return forward\n"
    )
    (bundle / "model.py").write_text(source)
    return bundle


def generate_beside(model, target="pytorch"):
    """The compiler's bundle for a model."""
    unonnx.generate(model, model.parent / target, target)
    return model.parent / target


def source_of(bundle):
    return bundle / ("model.py" if (bundle / "model.py").exists() else "src/lib.rs")


def edit(bundle, old, new):
    """Replace text that occurs once in the bundle's source, and return its line."""
    source = source_of(bundle).read_text()
    assert source.count(old) == 1, source
    source_of(bundle).write_text(source.replace(old, new))
    return source[: source.index(old)].count("\n") + 1
