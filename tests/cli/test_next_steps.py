"""Next steps, conditions and coverage, in the command's words and in each format's."""

import re
from importlib.resources import files
from pathlib import Path
from typing import get_args

import pytest

from tests.cli.reports import report_with
from unonnx import Report
from unonnx.cli import display
from unonnx.cli.advice import advice
from unonnx.options import Options
from unonnx.rendering import RENDERERS, Summary, wording
from unonnx.report import Action, Coverage, Edge, NextStep

# All that a report of the first release had to hold.
EARLIER = """{"schema_version": 1, "target": "burn", "verdict": "inconclusive", "reason": "Why.",
"model_sha256": "0", "input_sets": [{"name": "generated 1", "seed": 0, "inputs": {}}]}"""


def renderings(report, capsys):
    display.show_report(report, ["validate", "m.onnx", "--bundle", "out"], Path("out"))
    summary = Summary.of_report("m.onnx", report)
    return [capsys.readouterr().out, *(render(summary) for render in RENDERERS.values())]


def test_every_action_has_words_of_its_own_everywhere():
    steps = [NextStep(action=action, file="f", line=1, seconds=2) for action in get_args(Action)]
    assert len({wording.next_step(step) for step in steps}) == len(steps)
    assert len({advice(step, ["validate"], Path("b")) for step in steps}) == len(steps)
    page = files("unonnx.app.ui").joinpath("static/js/result/advice.js").read_text()
    assert re.findall(r"^  (\w+): \(", page, re.MULTILINE) == list(get_args(Action))


def test_a_command_to_type_is_quoted():
    words = advice(
        NextStep(action="retry"), ["validate", "my model.onnx", "--bundle", "{out}"], Path("{out}")
    )
    assert words.endswith("unonnx validate 'my model.onnx' --bundle '{out}'")


@pytest.mark.parametrize("edge", get_args(Edge))
def test_every_rendering_has_the_next_step_the_conditions_and_the_coverage(capsys, edge):
    report = report_with("a")
    report.conditions[0].needs = "a batch above 1"
    report.coverage = Coverage(branches=4, branches_taken=3)
    run = report.input_sets[0]
    run.edge, run.declined, run.set_aside = edge, None, None
    for text in renderings(report, capsys):
        for part in ("Next:", "a:7", "a batch above 1", "1 edge set covers", "3 of 4 branches"):
            assert part in text


def test_an_earlier_report_opens_and_is_shown(capsys):
    for text in renderings(Report.model_validate_json(EARLIER), capsys):
        assert "Why." in text
        assert "Next" not in text


def test_an_unused_timeout_stays_out_of_what_earlier_versions_read():
    assert "run_timeout" not in Options().model_dump_json()
    assert Options(run_timeout=5).model_dump()["run_timeout"] == 5
