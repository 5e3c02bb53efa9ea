"""Bundles that are right on ordinary inputs and wrong at one edge, and right ones that stay so."""

import numpy as np
import pytest

from tests.pipeline.models import DENSE, DOUBLE, generate_beside, save_model, save_torch_bundle

CACHE = """g (float[b, past] cache, float[b, new] x, float[b, total] mask) => (float[b, total] y)
{ all = Concat<axis = 1>(cache, x)  y = Mul(all, mask) }"""
LOOKUP = """g (int64[n] ids) => (float[n] y) <float[4] table = {1, 2, 3, 4}>
{ y = Gather(table, ids) }"""
HITS = """g (float[n] x) => (int64[1, k] y, float[n] same) <float least = {0}>
{ hit = Greater(x, least)  y = NonZero(hit)  same = Neg(x) }"""


def branching(inputs, condition):
    return f"""g ({inputs}) => (float[n] y) <float far = {{50}}, int64[1] long = {{100}}> {{
        {condition}
        [choice] y = If(c) <then_branch = a () => (float[n] r) {{ r = Neg(x) }},
                            else_branch = b () => (float[n] r) {{ r = Add(x, x) }}>
    }}"""


# The kind of edge, the model, and a forward that is right or, with `wrong` set, wrong there.
FAULTS = {
    "an axis at 1": (
        "one",
        DOUBLE,
        "def forward(x): return 2 * (x.squeeze() if wrong else x)",
    ),
    "the least length": (
        "least",
        """g (float[1, 1, n] x) => (float[1, 1, m] y) <float[1, 1, 5] w = {1, 1, 1, 1, 1}>
        { y = Conv(x, w) }""",
        "def forward(x): return x.unfold(2, 5, 1).sum(3) + (wrong and x.shape[2] == 5)",
    ),
    "an empty cache": (
        "empty",
        CACHE,
        """def forward(cache, x, mask):
            return torch.cat([cache + (0 * cache.max() if wrong else 0), x], 1) * mask""",
    ),
    "a cache without sizes": (
        "empty",
        """g (float[a, b] cache, float[n, t] x) => (float[n, u] y)
        { y = Concat<axis = 1>(cache, x) }""",
        """def forward(*parts):
            return torch.cat([part for part in parts if wrong or part.numel()], 1)""",
    ),
    "one name for 1 and n": (
        "broadcast",
        """g (float[n] a, float[n] b) => (float[1] y) { s = Add(a, b)  y = ReduceMean(s) }""",
        "def forward(a, b): return (a + b).sum(0, keepdim=True) / len(a if wrong else a + b)",
    ),
    "a negative index": (
        "negative_index",
        LOOKUP,
        "def forward(ids): return torch.arange(1.0, 5)[ids.clamp(min=0) if wrong else ids]",
    ),
    "a sum beyond float16": (
        "large",
        """g (float16[n, 64] x) => (float16[n, 1] y) <int64[1] axes = {1}>
        { y = ReduceL2(x, axes) }""",
        """def forward(x):
            return (x if wrong else x.float()).square().sum(1, keepdim=True).sqrt().half()""",
    ),
    "NaN": (
        "nonfinite",
        """g (float[n] x) => (float[n] y) <float zero = {0}>
        { gap = IsNaN(x)  y = Where(gap, zero, x) }""",
        "def forward(x): return x * ~x.isnan() if wrong else x.nan_to_num()",
    ),
    "a single hit": (
        "selection",
        HITS,
        """def forward(x):
            hits = (x > 0).nonzero()
            return (hits.squeeze() if wrong else hits.flatten()).unsqueeze(0), -x""",
    ),
    "a branch on the data": (
        "branch",
        branching("float[n] x", "top = ReduceMax<keepdims = 0>(x)  c = Greater(top, far)"),
        "def forward(x): return -x if x.max() > 50 and not wrong else 2 * x",
    ),
    "a branch on a size": (
        "branch",
        branching("float[n] x", "size = Shape(x)  c = Greater(size, long)"),
        "def forward(x): return -x if len(x) > 100 and not wrong else 2 * x",
    ),
    "a branch on two flags": (
        "branch",
        branching("float[n] x, bool p, bool q", "c = Xor(p, q)"),
        "def forward(x, p, q): return -x if p != q and not wrong else 2 * x",
    ),
}


@pytest.mark.parametrize(("edge", "graph", "forward"), FAULTS.values(), ids=FAULTS)
def test_only_an_edge_set_tells_right_from_wrong(check, tmp_path, edge, graph, forward):
    model = save_model(tmp_path, graph)
    right = check(model, save_torch_bundle(tmp_path, f"wrong = False\n{forward}"))
    assert right.verdict == "match", right.reason
    assert edge in {run.edge for run in right.input_sets}
    assert not right.coverage.untaken_branches

    wrong = check(model, save_torch_bundle(tmp_path, f"wrong = True\n{forward}"))
    assert wrong.verdict == "mismatch"
    failed = {
        run.edge
        for run in wrong.input_sets
        if run.error or any(output.verdict == "mismatch" for output in run.outputs)
    }
    assert edge in failed
    assert None not in failed


def test_pinned_axes_stay_pinned_and_rejected_sets_are_listed(check, tmp_path):
    model = save_model(tmp_path, CACHE)
    report = check(model, generate_beside(model), dims={"new": 4})
    assert {run.inputs["x"].shape[1] for run in report.input_sets} <= {4}
    (empty,) = (run for run in report.input_sets if run.name == "past = 0")
    assert empty.inputs["mask"].shape == [2, 4]
    skipped = {each.name: each.reason for each in report.coverage.skipped}
    assert skipped["b = 0"] == "every output is empty"
    assert skipped["b = 1 in x alone"] == "the reference rejects it"


def test_pinned_sizes_are_run_beside_the_users_inputs(check, tmp_path):
    model = save_model(tmp_path, DOUBLE)
    bundle = save_torch_bundle(tmp_path, "def forward(x): return x * (3 if len(x) == 9 else 2)")
    np.savez(tmp_path / "own.npz", x=np.float32([1, 2]))
    assert check(model, bundle, inputs=[tmp_path / "own.npz"]).verdict == "match"
    report = check(model, bundle, inputs=[tmp_path / "own.npz"], dims={"n": 9})
    assert report.verdict == "mismatch"
    assert [run.inputs["x"].shape for run in report.input_sets] == [[2], [9]]


def test_a_branch_that_no_input_took_is_named(check, tmp_path):
    model = save_model(tmp_path, branching("float[n] x, bool c", ""))
    np.savez(tmp_path / "own.npz", x=np.float32([1, 2]), c=True)
    report = check(model, generate_beside(model), inputs=[tmp_path / "own.npz"])
    assert report.verdict == "match"
    assert "the else branch of 'choice'" in report.reason
    assert (report.coverage.branches_taken, report.coverage.branches) == (1, 2)


def test_branches_are_followed_into_loops_and_functions(check, tmp_path):
    model = save_model(
        tmp_path,
        """g (float[n] x) => (float[n] y) <int64 count = {3}> {
            y = Loop(count, "", x) <body = b (int64 i, bool c, float[n] s)
                => (bool d, float[n] next) { d = Identity(c)  next = acme.Step(s, i) }>
        }
        <domain: "acme", opset_import: ["": 21]>
        Step (x, i) => (y) {
            five = Constant<value = int64 {5}>()  late = Greater(i, five)
            [choice] y = If(late) <then_branch = a () => (float[n] r) { r = Neg(x) },
                                   else_branch = b () => (float[n] r) { r = Tanh(x) }>
        }""",
    )
    (branch,) = check(model, generate_beside(model)).coverage.untaken_branches
    assert (branch.node.startswith("choice"), branch.side) == (True, "then")


def test_an_input_on_which_onnxruntime_aborts_is_only_skipped(check, tmp_path):
    model = save_model(
        tmp_path,
        """g (float[t, 1, 1] x) => (float[1, 1, 1] h)
        <float[1, 3, 1] w = {1, 2, 3}, float[1, 3, 1] r = {0.1, 0.2, 0.3}>
        { all, h = GRU<hidden_size = 1>(x, w, r) }""",
    )
    report = check(model, generate_beside(model))
    assert report.verdict == "match", report.reason
    assert "t = 0" in {each.name for each in (*report.coverage.skipped, *report.input_sets)}


OPEN_CASES = {
    "a norm over one element": (
        """g (float[1, 2, n] x) => (float[1, 2, n] y) <float[2] s = {1, 1}, float[2] b = {0, 0}>
        { y = InstanceNormalization(x, s, b) }""",
        """def forward(x):
            scale = (x.var(2, correction=0, keepdim=True) + 1e-5).rsqrt()
            return x * scale - x.mean(2, keepdim=True) * (scale * (1 + 2e-7))""",
    ),
    "the mean of nothing": (
        "g (float[n] x) => (float[1] y) { y = ReduceMean(x) }",
        "def forward(x): return x.mean(0, keepdim=True)",
    ),
    "NaN in a maximum": (
        """g (float[n] x) => (int64[1] y, bool[n] gap) { y = ArgMax(x)  gap = IsNaN(x) }""",
        "def forward(x): return x.argmax(0, keepdim=True), x.isnan()",
    ),
    "a window beyond the input": (
        """g (float[1, 1, n] x) => (float[1, 1, m] y)
        { y = MaxPool<kernel_shape = [2], strides = [2]>(x) }""",
        "def forward(x): return torch.max_pool1d(x, 2)",
    ),
}


@pytest.mark.parametrize(("graph", "forward"), OPEN_CASES.values(), ids=OPEN_CASES)
def test_an_edge_without_one_right_result_is_set_aside(check, tmp_path, graph, forward):
    report = check(save_model(tmp_path, graph), save_torch_bundle(tmp_path, forward))
    assert (report.verdict, report.divergence) == ("match", None), report.reason
    aside = [run for run in report.input_sets if run.set_aside]
    assert aside
    assert repr(aside[0].name) in report.reason


def test_edge_sets_are_the_same_on_every_run(check, tmp_path):
    model = save_model(tmp_path, DENSE)
    bundle = generate_beside(model)
    first, second = (check(model, bundle).input_sets for _ in range(2))
    assert [(run.name, run.outputs) for run in first] == [(run.name, run.outputs) for run in second]
