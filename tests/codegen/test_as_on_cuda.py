"""The check that every suite gets in place of a GPU, and bundles that belong to no suite."""

import numpy as np
import pytest
import torch

from tests.codegen.decoders import models
from tests.codegen.harness import Suite, case, convert, cuda
from tests.codegen.harness.pytorch import arguments_of, import_bundle
from tests.codegen.test_quantized_linear import LAYERS

_random = np.random.default_rng(0)
_LIKE_A_GPU = {
    "an integer product": (lambda x: x.long() @ x.long(), "no CUDA kernel for torch.int64"),
    "a tensor made on the host": (lambda x: x + torch.ones(2), "two devices"),
    "indices on the GPU alone": (lambda x: torch.ones(2)[x.long()], "two devices"),
    "a result on the host": (lambda x: x.cpu(), "left on the host"),
}


@pytest.mark.parametrize("fault", _LIKE_A_GPU)
def test_it_refuses_what_cuda_would(fault):
    function, words = _LIKE_A_GPU[fault]
    with pytest.raises(cuda.NotOnCuda, match=words):
        cuda.as_on_cuda(torch.nn.Module(), function, torch.ones(2, 2))


@pytest.mark.skipif(not torch.version.cuda, reason="this build of torch lists no CUDA kernels")
def test_it_refuses_an_operator_that_only_the_cpu_has():
    with pytest.raises(cuda.NotOnCuda, match="histogram"):
        cuda.as_on_cuda(torch.nn.Module(), torch.histogram, torch.ones(2))


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.name)
def test_quantised_layers(layer, tmp_path):
    model = import_bundle(convert(layer.model, tmp_path, "pytorch")).load()
    actual = cuda.as_on_cuda(model, model, *arguments_of(layer, layer.feeds[0])).float()
    (expected,) = layer.references()[0]
    np.testing.assert_allclose(actual, expected, atol=0.02 * np.abs(expected).max())


@pytest.mark.parametrize("build", [models.interleaved, models.grouped, models.stacked])
def test_generate(build, tmp_path):
    model = import_bundle(convert(build(), tmp_path, "pytorch")).load()
    prompts = torch.tensor([[3, 1, 4], [0, 9, 2]])

    def generate(ids):
        model.generate(ids, 2, temperature=0.8, top_k=5, top_p=0.9, eos_token_id=[1, 2])
        return model.generate(ids, 12, attention_mask=(ids > 0).long())

    output = cuda.as_on_cuda(model, generate, prompts)
    assert output[1, 1:].tolist() == models.Oracle(build()).continued([9, 2], 12)


def _product(name, dtype, left, right):
    """Of numbers from the dtype's whole range, so that sums wrap around."""
    limits = np.iinfo(dtype)
    a, b = (_random.integers(limits.min, limits.max, shape, dtype) for shape in (left, right))
    text = f"({limits.dtype}{left} a, {limits.dtype}{right} b) => (y) {{ y = MatMul(a, b) }}"
    return case(name, text, inputs={"a": a, "b": b}, expected=[a @ b])


class TestIntegerProducts(Suite):
    cases = (
        _product("int64", np.int64, [2, 3, 40], [40, 5]),
        _product("int32", np.int32, [3, 40], [2, 40, 5]),
        _product("uint64", np.uint64, [40], [40, 5]),
        _product("vectors", np.int64, [40], [40]),
    )
    test_burn = None  # Its unoptimised build panics where a sum wraps around.
