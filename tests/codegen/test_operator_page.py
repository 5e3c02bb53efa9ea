"""The operator table in the docs is the registry's."""

import re
import textwrap
from itertools import groupby
from pathlib import Path

from tests.codegen.harness.snapshots import assert_snapshot
from unonnx.codegen.catalogue import operator_table

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"


def _lists():
    def heading(item):
        targets = " and ".join(name for name, works in item.targets.items() if works)
        domain = f"`{item.domain}`" if item.domain else "Default domain"
        return (
            not targets,
            bool(item.domain),
            f"{domain}, {f'for {targets}' if targets else 'refused'}",
        )

    for (*_, title), items in groupby(sorted(operator_table().items, key=heading), heading):
        names = [item.name for item in items]
        yield f"### {title} ({len(names)})\n\n{textwrap.fill(', '.join(names), 100)}\n"


def test_the_page_lists_what_is_registered():
    table = f"## The list\n\n{chr(10).join(_lists())}"
    assert_snapshot(re.sub(r"## The list\n.*", table, PAGE.read_text(), flags=re.DOTALL), PAGE)
