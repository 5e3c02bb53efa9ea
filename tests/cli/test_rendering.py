"""JUnit XML, Markdown and HTML, read back by other people's parsers."""

import base64
import hashlib
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from junitparser import JUnitXml
from markdown_it import MarkdownIt

from tests.cli.reports import report_with
from unonnx import Blocker, ConversionError, UsageError
from unonnx.cli.report_files import ReportFiles
from unonnx.options import Options
from unonnx.printable import printable
from unonnx.rendering import CONTENT_SECURITY_POLICY, RENDERERS, Summary

MARKUP = [
    *"`|\\\n\r\0\x1b\u2028\u202e\ufffe\"'<>&*_#$~@ ",
    *(
        "```",
        "`" * 90,
        "\n\n",
        "\n    ",
        "\n# ",
        "\n---\n",
        "\\|",
        "]]>",
        "<!--",
        "&lt;",
        "{{ 1 }}",
    ),
    *("<script>", "</style>", "</title>", "![a](b)", "www.example.com", "Words", ":smile:"),
]
texts = st.lists(st.sampled_from(MARKUP) | st.text(max_size=3), max_size=6).map(
    lambda parts: f"A{''.join(parts)}z"
)
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def rendered(format, text):
    refusal = ConversionError([Blocker(text, text, text)])
    summaries = Summary.of_report(text, report_with(text)), Summary.of_error(text, "burn", refusal)
    return [RENDERERS[format](summary) for summary in summaries]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, attributes))

    def handle_data(self, data):
        self.text += data


@quick
@given(texts)
def test_text_stays_text_in_xml(text):
    for xml in rendered("junit", text):
        (suite,) = JUnitXml.fromstring(xml.encode())
        (failure,) = next(iter(suite)).result
        assert suite.name.startswith(printable(text)[:100])
        assert printable(text) in failure.text


@quick
@given(texts)
def test_text_stays_text_in_html(text):
    for html, harmless in zip(rendered("html", text), rendered("html", "a"), strict=True):
        page = Page(html)
        assert page.tags == Page(harmless).tags
        assert printable(text) in page.text


@quick
@given(texts)
def test_text_stays_text_in_markdown(text):
    def structure(markdown):
        tokens = MarkdownIt("js-default", {"html": True}).parse(markdown)
        tokens += [child for token in tokens for child in token.children or ()]
        words = " ".join(token.content for token in tokens if token.type == "text")
        # What GitHub would make a mention, a reference, an emoji, a formula or a link.
        assert not re.search(r"[@#$]|:\w|www\.", words)
        code = [token.content for token in tokens if token.type == "code_inline"]
        plain = ("text", "code_inline", "fence", "inline", "paragraph_open", "paragraph_close")
        return [token.type for token in tokens if token.type not in plain], code

    pairs = zip(rendered("markdown", text), rendered("markdown", "a"), strict=True)
    for markdown, harmless in pairs:
        markup, code = structure(markdown)
        assert markup == structure(harmless)[0]
        if "`" * 17 not in text:
            assert code.count(printable(text).replace("\n", r"\n")) >= 4


def test_the_page_loads_nothing_and_its_policy_allows_its_style():
    html = rendered("html", "a")[0]
    style = re.search("<style>(.*)</style>", html, re.DOTALL)[1]
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    assert f"default-src 'none'; style-src 'sha256-{digest}'" in CONTENT_SECURITY_POLICY
    attributes = [attribute for _, attributes in Page(html).tags for attribute in attributes]
    assert ("content", CONTENT_SECURITY_POLICY) in attributes
    assert not {name for name, _ in attributes} & {"src", "href", "style"}


@pytest.mark.parametrize(
    ("verdict", "validate", "counts"),
    [
        ("match", True, (3, 0, 0)),
        ("mismatch", True, (3, 2, 0)),
        ("inconclusive", True, (3, 1, 1)),
        ("not_run", True, (1, 1, 0)),
        ("not_run", False, (1, 0, 1)),
    ],
)
def test_junit_fails_when_the_command_does(verdict, validate, counts):
    report = report_with("a", "match" if verdict == "not_run" else verdict)
    report.verdict, report.options = verdict, Options(validate=validate)
    report.input_sets = [] if verdict == "not_run" else report.input_sets
    xml = RENDERERS["junit"](Summary.of_report("m.onnx", report))
    (suite,) = JUnitXml.fromstring(xml.encode())
    assert (suite.tests, suite.failures, suite.skipped) == counts


def test_a_long_summary_fits_github_and_keeps_what_differs():
    report = report_with("\U000e0001" * 5000)
    outputs = report.input_sets[0].outputs
    outputs[:1] *= 3000
    markdown = RENDERERS["markdown"](Summary.of_report("m.onnx", report))
    assert len(markdown.encode()) < 2**20
    assert "| mismatch |" in markdown and "And 2951 more." in markdown


@pytest.mark.parametrize(
    ("name", "cause"), [("m.onnx", "already uses"), (".", "a folder"), ("m.onnx/x", "is a file")]
)
def test_an_unusable_report_file_is_refused_at_once(tmp_path, name, cause):
    (tmp_path / "m.onnx").write_text("the model")
    with pytest.raises(UsageError, match=cause):
        ReportFiles([tmp_path / "m.onnx"], junit=tmp_path / name, markdown=None, html=None)
    assert (tmp_path / "m.onnx").read_text() == "the model"
