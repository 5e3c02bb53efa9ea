"""Random models with a fixed batch of 1, each with a batch and what its samples give alone."""

import tempfile
from dataclasses import replace
from pathlib import Path

import onnx

from tests.codegen.random_graphs import (
    AXES,
    BOOL,
    FLOAT,
    INT,
    REJECTED,
    STEPS,
    Graph,
    Tensor,
    _declared,
    _filter,
    case_of,
)
from unonnx.codegen import generate
from unonnx.options import Options
from unonnx.validation.edges.batches import joined


class _GraphOfOne(Graph):
    def add_input(self, dtype):
        choices = [1, 2, 2, 3, 4, 4, "sequence length"]
        shape = [1, *(self.random.choice(choices) for _ in range(self.random.randint(1, 3)))]
        sizes = ([AXES[n][at] if n in AXES else n for n in shape] for at in (0, 1))
        tensor = Tensor(self.name(), [self.draw(size, dtype) for size in sizes])
        self.inputs[tensor.name] = _declared(tensor.name, dtype, shape)
        self.tensors.append(tensor)


def _literal_reshape(g, random):
    """Any regrouping of a fixed shape, which is how a batch of 1 gets lost."""
    x = g.pick()
    size, shape = x.arrays[0].size, []
    for _ in range(random.randint(0, 3)):
        shape.append(random.choice([n for n in range(1, 9) if size % n == 0]))
        size //= shape[-1]
    shape.insert(random.randint(0, len(shape)), -1)
    g.node("Reshape", x, g.constant(shape))


def _layer(g, random):
    x = g.pick(FLOAT, rank=3)
    kernel = [1] * (x.rank - 2)
    if random.randrange(2):
        g.node("Conv", x, g.weight([2, x.least(1), *kernel]))
    else:
        g.node("MaxPool", x, kernel_shape=[*kernel[1:], 2])


def _einsum(g, random):
    a, b = g.pick(FLOAT, rank=1), g.pick(FLOAT, rank=1)
    terms = ["".join(random.sample("abcde", x.rank)) for x in (a, b)]
    letters = sorted(set("".join(terms)))
    result = "".join(random.sample(letters, random.randint(0, len(letters))))
    g.node("Einsum", a, b, equation=f"{','.join(terms)}->{result}")


def _pad(g, random):
    x = g.pick(FLOAT, rank=1)
    g.node("Pad", x, g.constant([random.choice([0, 0, 1]) for _ in range(2 * x.rank)]))


def _by_index_tuples(g, random):
    x = g.pick(FLOAT, rank=2, exact=True)
    depth = random.randint(1, 2)
    indices = g.constant([[random.randrange(x.least(axis)) for axis in range(depth)]])
    if random.randrange(2):
        found = g.node("ArgMax", g.node("Flatten", x, axis=0), axis=1)
        indices = g.node("Mod", g.node("Add", indices, found), g.constant(1 + (x.least(0) > 1)))
    picked = g.node("GatherND", x, indices)
    g.node("ScatterND", x, indices, g.node("Neg", picked))


_STEPS = [step for step in STEPS if step is not _filter]
_STEPS += [*[_literal_reshape] * 4, _layer, _layer, _einsum, _pad, _by_index_tuples]


def batch_of(model):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder) / "model.onnx")
        return generate(path, Path(folder), "pytorch", Options()).batch


def batched(case, samples):
    """A case on one batch, whose right result is that of its samples, one at a time."""
    batch, session = batch_of(case.model), case.session()
    assert batch.is_free, batch
    results = [session.run(None, sample) for sample in samples]
    names = [entry.name for entry in case.model.graph.output]
    feed = joined(samples, batch.inputs)
    outputs = joined([dict(zip(names, each, strict=True)) for each in results], batch.outputs)
    expected = [outputs[name] for name in names]
    return replace(case, feeds=[feed, samples[0]], expected=[expected, results[0]])


def random_batch_case(name, random):
    """None if onnxruntime rejects one of the samples, or the batch can't be freed."""
    g = _GraphOfOne(random)
    for dtype in [FLOAT, *random.sample([FLOAT, INT, BOOL], random.randint(0, 1))]:
        g.add_input(dtype)
    for _ in range(random.randint(3, 14)):
        g.grow(_STEPS)
    # An output needs an axis for the batch.
    read = {name for node in g.nodes for name in node.input}
    for x in [x for x in g.tensors if x.name not in read and x.name not in g.inputs]:
        g.grow([lambda g, random, x=x: g.node("Unsqueeze", x, g.constant([g.axis(x.rank + 1)]))])
    case = case_of(name, g)
    first = case.feeds[0]
    samples = [first, *({k: g.draw(x.shape, x.dtype) for k, x in first.items()} for _ in range(2))]
    try:
        return batched(case, samples) if batch_of(case.model).is_free else None
    except REJECTED:
        return None
