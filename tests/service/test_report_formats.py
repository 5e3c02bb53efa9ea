"""`GET /v1/conversions/{id}/report` in its four formats."""

import pytest

from tests.cli.reports import report_with
from tests.service.test_routes import ROUTE, problem, submit
from unonnx import Blocker
from unonnx.app.reports import MAX_REPORT_BYTES
from unonnx.schemas import ProblemKind

REPORT = report_with("<b>bold</b>").model_dump_json().encode()
FORMATS = ("junit", "markdown", "html")
BROWSER = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"


@pytest.fixture
def report_url(http, finish):
    def make(content=REPORT):
        id = finish(submit(http).json()["id"], {"report.json": content}, "mismatch")
        return f"{ROUTE}/{id}/report"

    return make


def test_the_format_follows_the_query_and_then_accept(http, report_url):
    url = report_url()
    for query, accept, media_type, start in [
        ("", "*/*", "application/json", "{"),
        ("", "image/png", "application/json", "{"),
        ("", "text/html;q=0", "application/json", "{"),
        ("", "text/html;q=0.5, application/json", "application/json", "{"),
        ("", BROWSER, "text/html", "<!doctype html>"),
        ("", "text/xml", "application/xml", "<?xml"),
        ("", "*/*, text/markdown", "text/markdown", "### "),
        ("?format=json", BROWSER, "application/json", "{"),
        ("?format=junit", BROWSER, "application/xml", "<?xml"),
        ("?format=markdown", "", "text/markdown", "### "),
        ("?format=html", "application/json", "text/html", "<!doctype html>"),
    ]:
        response = http.get(url + query, headers={"Accept": accept})
        assert response.headers["Content-Type"].startswith(media_type), (query, accept)
        assert response.text.startswith(start)
        assert response.headers["Vary"] == "Accept"
    assert "junit" in problem(http.get(f"{url}?format=pdf"), 422)


def test_the_page_can_run_nothing(http, report_url):
    response = http.get(f"{report_url()}?format=html")
    policy = response.headers["Content-Security-Policy"].split("; ")
    assert {"default-src 'none'", "sandbox", "frame-ancestors 'none'"} < set(policy)
    assert "<b>" not in response.text and "&lt;b&gt;bold" in response.text


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (lambda: b"\xff not JSON", "be read"),
        (lambda: b"[" * 100_000, "be read"),
        (lambda: REPORT.replace(b'"mismatch"', b'"perfect"'), "be read"),
        (lambda: REPORT + b" " * MAX_REPORT_BYTES, "too large"),
        (lambda: b'{"input_sets": [' + b"{}," * 10**6 + b"{}]}", "too large"),
    ],
)
def test_a_bad_report_still_gives_the_verdict(http, report_url, make, fault):
    url = report_url(make())
    for format in FORMATS:
        response = http.get(url, params={"format": format})
        assert response.status_code == 200
        assert "mismatch" in response.text and fault in response.text


@pytest.mark.parametrize("number", [b"NaN", b"-Infinity", b"-5", b"9" * 4000])
def test_absurd_figures_are_shown(http, report_url, number):
    content = REPORT.replace(b"0.25", number).replace(b"1.5", number)
    if number.lstrip(b"-").isdigit():
        content = content.replace(b'"count":4', b'"count":' + number)
    url = report_url(content)
    assert [http.get(url, params={"format": name}).status_code for name in FORMATS] == [200] * 3


def test_a_conversion_without_a_bundle_has_a_report_once_it_ends(http, store):
    refused, canceled = (submit(http).json()["id"] for _ in range(2))
    assert "queued" in problem(http.get(f"{ROUTE}/{refused}/report?format=junit"), 409)
    blockers = [Blocker("It is unknown.", "first", "Frobnicate")]
    store.jobs.fail(
        store.jobs.claim(refused), ProblemKind.MODEL_REFUSED.problem("No.", blockers=blockers)
    )
    store.jobs.cancel(canceled)
    for format in FORMATS:
        assert "Frobnicate" in http.get(f"{ROUTE}/{refused}/report?format={format}").text
        assert "canceled" in http.get(f"{ROUTE}/{canceled}/report?format={format}").text
    assert "failed" in problem(http.get(f"{ROUTE}/{refused}/report"), 409)
