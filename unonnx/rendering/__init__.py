"""A conversion's outcome as JUnit XML, Markdown or HTML, for the command and the REST API alike.

Names and reasons come from the model, so each format must keep them as text.
"""

from collections.abc import Callable
from typing import Literal

from unonnx.rendering.html import CONTENT_SECURITY_POLICY, to_html
from unonnx.rendering.junit import to_junit
from unonnx.rendering.markdown import to_markdown
from unonnx.rendering.summary import Summary

__all__ = ["CONTENT_SECURITY_POLICY", "RENDERERS", "Format", "Summary"]

Format = Literal["junit", "markdown", "html"]
RENDERERS: dict[Format, Callable[[Summary], str]] = {
    "junit": to_junit,
    "markdown": to_markdown,
    "html": to_html,
}
