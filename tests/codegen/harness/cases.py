"""A model with inputs and the right outputs."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime

from unonnx.validation.tensor_files import read_file
from unonnx.validation.tensors import is_float

# Each dynamic axis is run at two sizes, which differ between axes of different names.
_SIZES = ((3, 5, 7, 4, 6), (2, 8, 6, 9, 5))
_RELATIVE = {"float16": 2**-8, "bfloat16": 2**-6}


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    feeds: list[dict]
    # For each feed, the outputs in graph order. None: ask onnxruntime.
    expected: list[list] | None = None
    rtol: float = 1e-4
    atol: float = 1e-5
    # Replaces the comparison, for outputs that are random.
    check: Callable | None = None
    options: dict = field(default_factory=dict)

    def session(self):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        return onnxruntime.InferenceSession(self.model.SerializeToString(), options)

    def references(self):
        if self.expected is None:
            session = self.session()
            self.expected = [session.run(None, feed) for feed in self.feeds]
        return self.expected

    def verify(self, results):
        """`results` holds, for each feed, the outputs in graph order."""
        assert len(results) == len(self.feeds)
        if self.check:
            for outputs in results:
                self.check(*outputs)
            return
        for outputs, references in zip(results, self.references(), strict=True):
            for actual, expected in zip(outputs, references, strict=True):
                self._compare(actual, expected)

    def _compare(self, actual, expected):
        if actual is None or isinstance(actual, list):
            assert type(actual) is type(expected)
            for pair in zip(actual or (), expected or (), strict=True):
                self._compare(*pair)
            return
        expected = np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if not is_float(expected.dtype):
            np.testing.assert_array_equal(actual, expected)
            return
        # No tolerance can be finer than the last places of a 16-bit float.
        rounding = _RELATIVE.get(expected.dtype.name, 0)
        rtol, atol = max(self.rtol, rounding), max(self.atol, rounding / 4)
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)


def model_of(text, *, opset=21, weights=None, functions="", seed=0):
    """A model from a graph in ONNX's text syntax, such as "(float[N,3] x) => (y) {y = Relu(x)}".

    `weights` maps the names of initializers to arrays, or to the shapes of random ones.
    """
    domains = f'"" : {opset}, "com.microsoft" : 1, "local" : 1'
    model = onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{domains}]> g {text} {functions}"
    )
    random = np.random.default_rng(seed)
    for name, data in (weights or {}).items():
        array = random.normal(0, 0.5, data).astype(np.float32) if isinstance(data, tuple) else data
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def case(name, text, *, opset=21, weights=None, functions="", inputs=None, expected=None, **more):
    """See `model_of`. Inputs that aren't given are random. `inputs` may be a list of feeds."""
    seed = zlib.crc32(name.encode())
    model = model_of(text, opset=opset, weights=weights, functions=functions, seed=seed)
    given = inputs if isinstance(inputs, list) else [inputs or {}]
    if not isinstance(inputs, list) and expected is None and _labels(model):
        given *= 2
    random = np.random.default_rng(seed + 1)
    feeds = [_feed(model, feed, _SIZES[at % 2], random) for at, feed in enumerate(given)]
    return Case(name, model, feeds, expected and [expected], **more)


def stored_cases(parent):
    """One for each folder with a model.onnx, inputs.npz and expected.npz."""
    for folder in sorted(parent.iterdir()):
        model = onnx.load(folder / "model.onnx")
        expected = read_file(folder / "expected.npz")
        outputs = [expected[entry.name] for entry in model.graph.output]
        yield Case(folder.name, model, [read_file(folder / "inputs.npz")], [outputs])


def _labels(model):
    axes = (axis for entry in model.graph.input for axis in entry.type.tensor_type.shape.dim)
    return list(dict.fromkeys(axis.dim_param for axis in axes if axis.dim_param))


def _feed(model, given, sizes, random):
    size_of = dict(zip(_labels(model), sizes, strict=False))
    feed = {}
    for entry in model.graph.input:
        if not entry.type.HasField("tensor_type"):
            feed[entry.name] = given[entry.name]
            continue
        tensor = entry.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = [size_of.get(axis.dim_param, axis.dim_value) for axis in tensor.shape.dim]
        if entry.name in given:
            data = given[entry.name]
        elif is_float(dtype):
            data = random.normal(0, 1, shape)
        else:
            data = random.integers(-9 * (dtype.kind == "i"), 2 if dtype.kind == "b" else 10, shape)
        feed[entry.name] = np.asarray(data).astype(dtype)
    return feed
