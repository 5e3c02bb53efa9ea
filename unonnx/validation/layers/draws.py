"""Tests the bundle's random draws against the distributions that the model asks for.

Each draw is mapped to its quantile. Whatever the operator, right draws give uniform quantiles.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx

from unonnx.report import DrawResult, Outcome
from unonnx.validation.compare import compare
from unonnx.validation.tensors import Array

# The chance that right draws fail one test.
_FALSE_ALARM = 1e-9
_MAX_DRAWS = 200_000
# With fewer draws, even a constant in their place would pass.
MIN_DRAWS = 48


class ImpossibleDraw(Exception):
    """The operator can't give this result at all."""


def quantiles(
    node: onnx.NodeProto, results: Sequence[Array | None], operand: Callable[[int], Array | None]
) -> Array:
    """A row for each draw, and a column for each order that its outcomes are ranked in.

    `results` has one entry for each of the node's outputs, of the right type and shape.
    """
    if node.op_type == "Dropout":
        return _dropout(results, operand)
    assert results[0] is not None
    drawn = results[0].astype(np.float64)
    attributes = {attribute.name: attribute.f for attribute in node.attribute}
    if not np.isfinite(drawn).all():
        raise ImpossibleDraw("has draws that are not finite")
    if node.op_type == "Bernoulli":
        if not np.isin(drawn, (0, 1)).all():
            raise ImpossibleDraw("has draws other than 0 and 1")
        return _coin_flips(drawn == 1, np.asarray(operand(0), np.float64))
    if node.op_type == "Multinomial":
        return _choices(results[0], np.asarray(operand(0), np.float64))
    # A float stands for all that rounds to it, which matters with 16 bits.
    step = np.abs(np.spacing(results[0])).astype(np.float64).ravel()[:_MAX_DRAWS]
    drawn = drawn.ravel()[:_MAX_DRAWS]
    if node.op_type.startswith("RandomUniform"):
        start, end = attributes.get("low", 0.0), attributes.get("high", 1.0)
        slack = 4 * step + 1e-6 * abs(end - start)
        if ((drawn < min(start, end) - slack) | (drawn > max(start, end) + slack)).any():
            raise ImpossibleDraw(f"has draws outside [{start:g}, {end:g}]")
        shares = _between(drawn - step - start, drawn + step - start) / (end - start or np.nan)
        return shares[:, None]
    mean, scale = attributes.get("mean", 0.0), attributes.get("scale", 1.0)
    if scale == 0 and (np.abs(drawn - mean) > step).any():
        raise ImpossibleDraw(f"has draws other than {mean:g}")
    scores = (_between(drawn - step, drawn + step) - mean) / (scale or np.nan)
    return np.array([math.erfc(-score / math.sqrt(2)) / 2 for score in scores])[:, None]


def check_uniformity(node: str, operator: str, values: Array) -> DrawResult | None:
    """The worst column's result. None if the node had no choice to make."""
    results = filter(None, (_check_column(node, operator, column) for column in values.T))
    return max(results, key=lambda r: (r.verdict == "mismatch", r.distance), default=None)


def _check_column(node: str, operator: str, values: Array) -> DrawResult | None:
    values = np.sort(values[~np.isnan(values)].clip(0, 1))
    if not (count := values.size):
        return None
    ranks = np.arange(count) / count
    distance = float(max((values - ranks).max(), (ranks + 1 / count - values).max()))
    # The inequality of Dvoretzky, Kiefer and Wolfowitz, which holds for any count.
    exponent = math.log(2 / _FALSE_ALARM)
    allowed = math.sqrt(exponent / (2 * count))
    # That is slow to see a wrong spread, so Bernstein's inequality bounds the variance too.
    excess = abs(float(np.mean((values - 0.5) ** 2)) - 1 / 12)
    allowed_excess = math.sqrt(2 * exponent / (180 * count)) + exponent / (9 * count)
    verdict: Outcome = "match" if count >= MIN_DRAWS else "inconclusive"
    return DrawResult(
        node=node,
        operator=operator,
        verdict="mismatch" if distance > allowed or excess > allowed_excess else verdict,
        count=count,
        distance=distance,
        allowed_distance=allowed,
    )


def _between(low: Array, high: Array) -> Array:
    """A discrete draw covers a range of quantiles, and any of them is as likely."""
    return np.asarray(low + (high - low) * np.random.default_rng().random(low.shape)).ravel()


def _coin_flips(hits: Array, chances: Array) -> Array:
    if (hits & (chances <= 0)).any() or (~hits & (chances >= 1)).any():
        raise ImpossibleDraw("has draws whose chance is zero")
    values = _between(np.where(hits, 0, chances), np.where(hits, chances, 1))
    chances = np.broadcast_to(chances, hits.shape).ravel()
    # Wrong draws for a low and a high chance cancel, unless the rarer outcome is ranked first.
    by_rarity = np.where(chances > 0.5, 1 - values, values)
    return np.stack([values, by_rarity], axis=1)[(chances > 0) & (chances < 1)]


def _choices(chosen: Array, logits: Array) -> Array:
    if ((chosen < 0) | (chosen >= logits.shape[1])).any():
        raise ImpossibleDraw("has draws that name no class")
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)
    chances = np.take_along_axis(weights, chosen, axis=1)
    if (chances == 0).any():
        raise ImpossibleDraw("has draws whose chance is zero")
    order = weights.argsort(axis=1)
    by_rarity = np.empty_like(weights)
    np.put_along_axis(by_rarity, order, np.sort(weights, axis=1).cumsum(axis=1), axis=1)
    uppers = (np.take_along_axis(sums, chosen, axis=1) for sums in (weights.cumsum(1), by_rarity))
    return np.stack([_between(upper - chances, upper) for upper in uppers], axis=1)


def _dropout(results: Sequence[Array | None], operand: Callable[[int], Array | None]) -> Array:
    output, mask = [*results, None][:2]
    x, ratio = operand(0), operand(1)
    assert x is not None
    share = 0.5 if ratio is None else float(ratio.item())
    if mask is not None:
        kept = mask.astype(bool)
        flips = kept.ravel()
    else:
        assert output is not None
        kept = output != 0
        flips = kept[x != 0]
    if output is not None:
        expected = np.asarray(x.astype(np.float64) * kept / (1 - share)).astype(x.dtype)
        if (result := compare("", expected, output)).verdict == "mismatch":
            raise ImpossibleDraw(result.reason)
    return _coin_flips(flips, np.array(1 - share))
