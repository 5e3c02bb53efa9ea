"""The commands in action.yml and docs/ci.md, taken from there and run against a real server."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest
import yaml

from tests.packaging.test_install import ROOT, commit_to_git, copy_project
from tests.service import models, processes
from tests.service.test_remote import results
from tests.service.wheelhouse import make_wheelhouse
from tests.support import require_program

pytestmark = pytest.mark.xdist_group("team server")

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
STEPS = ACTION["runs"]["steps"]
WORKFLOW, GITLAB, CURL = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.S)
# How GitHub starts a step.
BASH = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c"]
# Its environments borrow this one's packages, since torch is gigabytes. pip finds them installed.
BORROWING_PYTHON = """#!/bin/sh -e
"{python}" "$@" --without-pip
printf '#!/bin/sh\\nexec "%s" -m pip "$@"\\n' "$3/bin/python" > "$3/bin/pip"
chmod +x "$3/bin/pip"
cd "$3"/lib/python*/site-packages
echo "{packages}" > borrowed.pth
"""


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    """The environment of a CI job, whose pip can install the client's needs but never torch."""
    folder = tmp_path_factory.mktemp("runner")
    light = ["hatchling", "httpx", "jinja2", "pydantic", "rich", "typer"]
    return {
        "PATH": f"{Path(sys.executable).resolve().parent}:{os.defpath}",
        "GITHUB_ACTION_PATH": str(copy_project(folder / "the action")),
        "RUNNER_OS": "Linux",
        "RUNNER_TEMP": str(folder),
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_FIND_LINKS": str(make_wheelhouse(folder / "wheels", light)),
        "PIP_NO_INDEX": "1",
        "PIP_NO_CACHE_DIR": "1",
        "PIP_COMPILE": "0",
    }


@pytest.fixture
def shell(runner, tmp_path):
    """Runs a script in a folder that holds model.onnx."""
    onnx.save(models.dense(), tmp_path / "model.onnx")

    def run(script, environment, shell=BASH):
        how = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        how |= {"cwd": tmp_path, "env": runner | environment, "timeout": processes.PATIENCE}
        return subprocess.run([*shell, script], **how)

    return run


@pytest.fixture
def action(shell, tmp_path):
    """Does with action.yml what GitHub's runner does."""

    def run(inputs, steps=STEPS, **environment):
        defaults = {name: about.get("default") for name, about in ACTION["inputs"].items()}
        given = defaults | {"python": sys.executable} | inputs
        known = {f"inputs.{name}": value for name, value in given.items()}

        def evaluate(expression):
            return known.get(re.fullmatch(r"\$\{\{ (\S+) }}", expression)[1])

        output, summary = tmp_path / "output", tmp_path / "summary"
        environment |= {"GITHUB_OUTPUT": str(output), "GITHUB_STEP_SUMMARY": str(summary)}
        for step in steps:
            output.write_text("")
            variables = {name: evaluate(value) for name, value in step["env"].items()}
            result = shell(step["run"], environment | variables)
            for name, value in (line.split("=", 1) for line in output.read_text().splitlines()):
                known[f"steps.{step['id']}.outputs.{name}"] = value
            if result.returncode:
                break
        outputs = {name: evaluate(about["value"]) for name, about in ACTION["outputs"].items()}
        return SimpleNamespace(
            code=result.returncode,
            log=result.stdout,
            outputs=outputs,
            bin=Path(known["steps.install.outputs.bin"]),
        )

    return run


@pytest.fixture
def on_server(team_server):
    return {"server": team_server.url, "api-key": team_server.key}


def test_actionlint_accepts_the_workflow_and_the_actions_steps(tmp_path):
    actionlint = require_program("actionlint")
    (workflows := tmp_path / ".github/workflows").mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    shutil.copy(ROOT / "action.yml", tmp_path)
    example = WORKFLOW.replace("OWNER/unonnx@main", "./")
    (workflows / "example.yml").write_text(example)
    # actionlint reads an action's inputs but not its steps, so they go into a workflow too.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": STEPS}
    steps = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}}
    (workflows / "steps.yml").write_text(yaml.safe_dump(steps))
    lint = {"args": actionlint, "cwd": tmp_path, "capture_output": True, "text": True}
    result = subprocess.run(**lint)
    assert result.returncode == 0, result.stdout + result.stderr

    (workflows / "example.yml").write_text(example.replace("api-key:", "key:"))
    assert 'input "key" is not defined' in subprocess.run(**lint).stdout
    assert not any("${{" in step["run"] for step in STEPS)


def test_the_action_converts_on_a_server_without_torch(action, on_server, tmp_path):
    odd = "-a $(touch pwned) *"
    (tmp_path / "model.onnx").rename(tmp_path / f"{odd}.onnx")
    more = {"out": odd, "junit": f"{odd}.xml", "arguments": f"\n  --markdown={odd}.md\n\n"}
    done = action(on_server | {"model": f"{odd}.onnx"} | more)
    assert (done.code, done.outputs) == (0, {"verdict": "match", "exit-code": "0"}), done.log
    assert (tmp_path / odd / "model.py").is_file() and not (tmp_path / "pwned").exists()
    assert results(tmp_path / f"{odd}.xml") == []
    assert (tmp_path / f"{odd}.md").read_text() in (tmp_path / "summary").read_text()

    local = [done.bin / "unonnx", "convert", "m.onnx", "--out=out"]
    assert "--server" in subprocess.run(local, cwd=tmp_path, capture_output=True, text=True).stderr


def test_the_action_fails_on_a_refusal(action, on_server, tmp_path):
    onnx.save(models.unsupported(), tmp_path / "model.onnx")
    done = action(on_server | {"model": "model.onnx", "html": "report.html"})
    assert (done.code, done.outputs) == (3, {"verdict": "refused", "exit-code": "3"}), done.log
    assert re.fullmatch(r"::stop-commands::(\w+)\n.*Frobnicate.*\n::\1::\n", done.log, re.S)
    assert all("Twiddle" in (tmp_path / name).read_text() for name in ("summary", "report.html"))


def test_the_action_converts_on_the_runner(action, tmp_path):
    python = tmp_path / "python"
    python.write_text(
        BORROWING_PYTHON.format(python=sys.executable, packages=sysconfig.get_path("purelib"))
    )
    python.chmod(0o755)
    done = action({"model": "model.onnx", "python": str(python), "arguments": "--no-validate"})
    assert (done.code, done.outputs) == (0, {"verdict": "not_run", "exit-code": "0"}), done.log
    assert (tmp_path / "bundle/model.py").is_file()


def test_the_gitlab_recipe(action, shell, runner, team_server, on_server, tmp_path):
    job = yaml.safe_load(GITLAB)["convert"]
    # The action's environment stands in for the image, which is fair if it installs the same.
    assert f"{job['script'][0]}\n" in STEPS[0]["run"]
    programs = action(on_server, STEPS[:1]).bin
    variables = {
        "UNONNX_SOURCE": commit_to_git(copy_project(tmp_path / "source")),
        "UNONNX_SERVER": team_server.url,
    }
    assert variables.keys() == job["variables"].keys()
    path = f"{programs}:{Path(require_program('git')).parent}:{runner['PATH']}"
    done = shell(
        "\n".join(job["script"]), variables | {"UNONNX_API_KEY": team_server.key, "PATH": path}
    )
    assert done.returncode == 0, done.stdout
    assert all((tmp_path / name).exists() for name in job["artifacts"]["paths"])
    assert results(tmp_path / job["artifacts"]["reports"]["junit"]) == []


def test_the_curl_recipe(shell, team_server, tmp_path):
    path = ":".join(str(Path(require_program(name)).parent) for name in ("curl", "jq", "od", "sh"))
    variables = {"UNONNX_SERVER": team_server.url, "UNONNX_API_KEY": team_server.key, "PATH": path}
    done = shell(CURL, variables, ["sh", "-c"])
    assert done.returncode == 0, done.stdout
    with zipfile.ZipFile(tmp_path / "bundle.zip") as bundle:
        assert "model.py" in bundle.namelist()
    assert results(tmp_path / "junit.xml") == []

    (tmp_path / "model.onnx").write_text("This is no model.")
    done = shell(CURL, variables, ["sh", "-c"])
    assert done.returncode == 1
    (failure,) = results(tmp_path / "junit.xml")
    assert "not an ONNX model" in failure.text and "not an ONNX model" in done.stdout
