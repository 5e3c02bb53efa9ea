"""unonnx installed outside the checkout, in the ways that users install it."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.pipeline.models import DENSE, save_model
from tests.support import require_program

ROOT = Path(__file__).parents[2]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def run(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def copy_project(folder):
    shutil.copytree(ROOT / "unonnx", folder / "unonnx")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def build_wheel(project):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", project.parent, project)
    return next(project.parent.glob("unonnx-*.whl"))


def commit_to_git(project):
    git = [require_program("git"), "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Test"]):
        run(*git, *arguments, cwd=project)
    return f"git+{project.as_uri()}"


@pytest.fixture(scope="module", params=[build_wheel, commit_to_git])
def environment(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    project = copy_project(folder / "project")
    requirement = request.param(project)

    environment = folder / "venv"
    venv.create(environment, symlinks=True)
    # Dependencies are borrowed, since torch is gigabytes. The .pth files of a borrowed folder
    # aren't read, so the checkout's editable install stays out of sight.
    (packages,) = environment.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = environment / "bin" / "python"
    run(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", requirement, cwd=folder)
    shutil.rmtree(project)

    location = run(python, "-c", "import unonnx; print(unonnx.__file__)", cwd=folder)
    assert Path(location.strip()).is_relative_to(packages)
    return environment


@pytest.mark.parametrize("target", ["pytorch", "burn"])
def test_the_installed_command_converts(environment, tmp_path, target):
    if target == "burn":
        require_program("cargo")
    command = [environment / "bin" / "unonnx", "convert", save_model(tmp_path, DENSE)]
    report = run(*command, "--out", "out", "--target", target, "--json", cwd=tmp_path)
    assert json.loads(report)["verdict"] == "match"
