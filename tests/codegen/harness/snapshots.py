"""Generated source that is kept in the repository, so that a change to it shows in review."""

import os
import re

_HINT = "Run the tests with UPDATE_SNAPSHOTS=1 to accept the new source."
# What every bundle has, or what has a test of its own.
_BOILERPLATE = {
    "pytorch": r'^("""|import |from | +super).*\n|^ +"""Run the(.|\n)*?"""\n|^def load(.|\n)*',
    "burn": r"^ *//.*\n|^use [^;]*;\n|^#!?\[(derive|cfg).*\n|^extern .*\n"
    r"|^impl Model {\n    /// Loads(.|\n)*",
}


def essence(source, target):
    return re.sub(
        r"\n+", "\n", re.sub(_BOILERPLATE[target], "", source, flags=re.MULTILINE)
    ).strip()


def assert_snapshot(text, path):
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert path.exists(), _HINT
    assert text == path.read_text(), _HINT
