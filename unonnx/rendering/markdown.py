"""A short Markdown summary, for a CI job's page or a pull request's comment.

Text that could be markup goes into code. Backslashes would not do: GitHub and GitLab find
mentions, issue numbers and addresses after they have removed those.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from unonnx.rendering import wording
from unonnx.rendering.summary import State, Summary
from unonnx.rendering.wording import excerpt

_MARKS: dict[State, str] = {
    "match": "✅",
    "by_layers": "☑️",
    "skipped": "⚪",
    "inconclusive": "⚠️",
    "not_run": "⚠️",
}
# GitHub drops a step's summary that is over 1 MiB.
_MAX_ROWS = 50
_CELL_LIMIT = 300
_PLAIN_WORDS = re.compile(r"(?!.*www\.)[A-Z](?:[A-Za-z0-9 ,.;'()%-]|: )*", re.IGNORECASE | re.ASCII)


def to_markdown(summary: Summary) -> str:
    return "\n\n".join(_blocks(summary)) + "\n"


def _blocks(summary: Summary) -> Iterator[str]:
    target = f" to {summary.framework}" if summary.framework else ""
    mark = _MARKS.get(summary.state, "❌")
    yield f"### {mark} {_code(summary.model)}{target}: {summary.title}"
    yield f"**{summary.headline}.** {_prose(summary.reason)}"
    if summary.report and (found := summary.report.divergence):
        yield f"First difference: {_prose(wording.first_difference(found))}"
        yield f"At {_code(wording.location(found))}"
    if summary.next_step:
        yield f"**Next:** {_prose(summary.next_step)}"
    yield from _table(
        ["Operator", "Node", "Reason"],
        ((_code(b.operator or ""), _code(b.node or ""), _code(b.reason)) for b in summary.blockers),
        len(summary.blockers),
    )
    yield from _table(
        ["Inputs", "Output", "Type", "Max error", "Result"],
        (
            (
                *map(_code, (run.name, output.name, str(output.expected))),
                wording.max_error(output),
                wording.result(output),
            )
            for run, output in summary.outputs()
        ),
        len(summary.outputs()),
    )
    yield from (f"Note: {_prose(note)}" for note in summary.notes[:10])
    if summary.report and (lines := summary.coverage + wording.circumstances(summary.report)):
        yield " ".join(map(_prose, lines))


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]], count: int) -> Iterator[str]:
    if count:
        lines = [headings, ["---"] * len(headings), *islice(rows, _MAX_ROWS)]
        # A bar ends a cell even inside code.
        escaped = ([cell.replace("|", r"\|") for cell in line] for line in lines)
        yield "\n".join(f"| {' | '.join(line)} |" for line in escaped)
    if count > _MAX_ROWS:
        yield f"And {count - _MAX_ROWS} more."


def _prose(text: str) -> str:
    text = _without_long_fences(excerpt(text.strip()))
    if "\n" in text:
        fence = _backticks_around(text, at_least=3)
        return f"\n\n{fence}text\n{text}\n{fence}\n"
    return text if _PLAIN_WORDS.fullmatch(text) else _code(text, len(text))


def _code(text: str, limit: int = _CELL_LIMIT) -> str:
    text = _without_long_fences(excerpt(text, limit)).replace("\n", r"\n").strip()
    ticks = _backticks_around(text)
    padding = " " if "`" in text else ""
    return f"{ticks}{padding}{text}{padding}{ticks}" if text else ""


def _without_long_fences(text: str) -> str:
    # GitHub's parser takes only so many backticks for the start of code.
    return re.sub("`{17,}", "`" * 16 + "…", text)


def _backticks_around(text: str, at_least: int = 1) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])
