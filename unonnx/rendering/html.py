"""One self-contained HTML page. It has no script, and loads nothing."""

import base64
import hashlib
import math
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from unonnx.rendering import wording
from unonnx.rendering.summary import Summary
from unonnx.report import Bucket, LayerResult

if TYPE_CHECKING:
    from jinja2 import Template

_STYLE = files(__package__).joinpath("report.css").read_text(encoding="utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; base-uri 'none'; form-action 'none'"
)

_MAX_ROWS = 300
_MAX_CHARTS = 6
_MAX_BUCKETS = 24
_MAX_LAYERS = 15


def to_html(summary: Summary) -> str:
    layers = _worst_of_each_step(summary)
    outputs = summary.outputs()
    histograms = [
        (run, output, _bars(output.errors.histogram[-_MAX_BUCKETS:]))
        for run, output in outputs[:_MAX_CHARTS]
        if output.errors and output.errors.histogram
    ]
    return _template().render(
        summary=summary,
        report=summary.report,
        outputs=outputs,
        histograms=histograms,
        layer_count=len(layers),
        worst_layers=layers[:_MAX_LAYERS],
        max_rows=_MAX_ROWS,
        wording=wording,
    )


def _worst_of_each_step(summary: Summary) -> list[LayerResult]:
    """Over all input sets, with the worst step first."""
    results = (layer for run in summary.runs for layer in run.layers)
    worst: dict[tuple[str, str, int], LayerResult] = {}
    for layer in sorted(results, key=_badness, reverse=True):
        worst.setdefault((layer.node, layer.value, layer.pass_number), layer)
    return list(worst.values())


def _badness(layer: LayerResult) -> tuple[bool, float]:
    return layer.verdict == "mismatch", layer.rms_relative or 0


def _bars(buckets: list[Bucket]) -> list[tuple[Bucket, float]]:
    """Widths are logarithmic, or the few elements that are far off would have no bar."""
    lengths = [math.log(max(bucket.count, 0) + 1) for bucket in buckets]
    longest = max(lengths) or 1
    return [(b, round(100 * size / longest, 1)) for b, size in zip(buckets, lengths, strict=True)]


@cache
def _template() -> "Template":
    # Imported late, since most commands write no page.
    import jinja2
    from markupsafe import Markup

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("unonnx", "rendering"),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else wording.excerpt(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    fixed = {"style": Markup(_STYLE), "policy": CONTENT_SECURITY_POLICY}
    return environment.get_template("report.html", globals=fixed)
