"""Recovered attention where its operands broadcast, hide everything or hold NaN."""

import numpy as np
import pytest

from tests.codegen.edges.shaped import shaped
from tests.codegen.harness import Suite, model_of, source_of

_CONSTANTS = "<float half = {0.5}, float zero = {0}, float hidden = {-inf}, float low = {-3e38}>"
_SCORES = "t = Transpose<perm=[0,1,3,2]>(k)  p = MatMul(q, t)  s = Mul(p, half)"
_PLAIN = "w = Softmax(a)  y = MatMul(w, v)"
_GUARDED = "u = Softmax(a)  n = IsNaN(u)  w = Where(n, zero, u)  y = MatMul(w, v)"


def attention(name, mask, nodes, *feeds):
    # With one name for axes that differ, onnxruntime may reuse a buffer of the wrong size.
    text = f"""(float[B,2,Q,4] q, float[B,2,K,4] k, float[B,2,S,4] v, {mask} m) => (y)
        {_CONSTANTS} {{ {_SCORES}  {nodes} }}"""
    usual = {"q": (2, 2, 3, 4), "k": (2, 2, 5, 4), "v": (2, 2, 5, 4)}
    return shaped(name, text, *(usual | feed for feed in feeds))


def _with_nan(shape, position):
    array = np.random.default_rng(0).normal(0, 1, shape)
    array[position] = np.nan
    return array


_SECOND_KEY_NAN = _with_nan((2, 2, 5, 4), np.s_[0, :, 1])
_SEEN = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0]], bool).reshape(2, 1, 1, 5)
_ALL_BUT_SECOND = np.broadcast_to(np.arange(5) != 1, (2, 1, 3, 5))


class TestAttentionEdges(Suite):
    cases = (
        attention(
            "broadcast",
            "float[B,1,T,S]",
            f"a = Add(s, m)  {_PLAIN}",
            {"m": (2, 1, 3, 5)},
            {"m": (1, 1, 1, 1)},
            {"q": (1, 2, 1, 4), "m": (2, 1, 3, 5)},
            {"k": (1, 2, 5, 4), "m": (1, 1, 3, 5)},
            {"q": (1, 2, 3, 4), "k": (1, 2, 5, 4), "m": (1, 1, 3, 5)},
            {"k": (2, 2, 1, 4), "m": (2, 1, 3, 5)},
            {"k": (2, 2, 0, 4), "v": (2, 2, 0, 4), "m": (2, 1, 3, 0)},
        ),
        attention(
            "blind_by_sum",
            "float[B,1,1,S]",
            f"a = Add(s, m)  {_PLAIN}",
            {"m": np.where(_SEEN, 0, -np.inf)},
        ),
        *(
            attention(
                f"{fill}_keys_{end[0]}",
                "bool[B,1,1,S]",
                f"a = Where(m, s, {fill})  {end}",
                {"m": _SEEN},
                {"m": _SEEN, "k": _SECOND_KEY_NAN},
            )
            for fill in ("hidden", "low")
            for end in (_PLAIN, _GUARDED)
        ),
        attention(
            "nan_hidden_from_each_query",
            "bool[B,1,T,S]",
            f"a = Where(m, s, hidden)  {_PLAIN}",
            {"m": _ALL_BUT_SECOND, "k": _SECOND_KEY_NAN},
        ),
        attention(
            "guard_clears_nan",
            "float[B,1,1,S]",
            f"a = Add(s, m)  {_GUARDED}",
            {"m": (2, 1, 1, 5), "k": _SECOND_KEY_NAN},
            {"m": (2, 1, 1, 5), "k": _SECOND_KEY_NAN, "v": _SECOND_KEY_NAN},
        ),
    )


_MASKS = {
    "triangle": "o = ConstantOfShape<value=bool[1]{1}>(square)  m = Trilu<upper=0>(o)",
    "positions": "r = Range(origin, length, step)  c = Unsqueeze(r, one)  m = LessOrEqual(r, c)",
    "earlier_only": "r = Range(origin, length, step)  c = Unsqueeze(r, one)  m = Less(r, c)",
}


@pytest.mark.parametrize("mask", _MASKS)
def test_a_causal_mask_needs_no_extra_code_unless_a_query_sees_nothing(mask):
    model = model_of(
        f"""(float[B,T,4] x) => (y) <float hidden = {{-inf}}, int64[1] one = {{1}},
            int64 origin = {{0}}, int64 step = {{1}}> {{
            size = Shape<start=1, end=2>(x)  square = Concat<axis=0>(size, size)
            length = Squeeze(size)  {_MASKS[mask]}
            q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
            t = Transpose<perm=[0,2,1]>(k)  s = MatMul(q, t)
            a = Where(m, s, hidden)  {_PLAIN} }}""",
        weights=dict.fromkeys(["wq", "wk", "wv"], (4, 4)),
    )
    source = source_of(model)
    assert "scaled_dot_product_attention" in source
    assert ("torch.where" in source) == (mask == "earlier_only")
