"""The build.rs recipe, as it stands in examples/."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np

from tests.codegen.harness.burn import TEMPLATE
from tests.pipeline.models import DENSE, save_model
from tests.support import require_program
from unonnx.processes import cargo

RECIPE = Path(__file__).parents[2] / "examples" / "build-script"


def test_the_recipe_converts_again_when_the_model_changes(tmp_path, monkeypatch):
    require_program("cargo")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    crate = shutil.copytree(RECIPE, tmp_path / "a project")
    # With the bundles' versions and features, the shared build of Burn serves this crate too.
    with (crate / "Cargo.toml").open("a") as manifest:
        manifest.write('[dependencies.safetensors]\nversion = "0.8"\n')
    shutil.copy(TEMPLATE / "Cargo.lock", crate)
    cargo.build_dependencies()
    settled = cargo._run("cargo", "update", "--workspace", f"--manifest-path={crate}/Cargo.toml")
    assert settled.returncode == 0, settled.stderr

    def run():
        done = cargo.cargo("run", crate, "--message-format=json")
        assert done.returncode == 0, done.stderr
        assert "warning" not in done.stderr
        *messages, output = map(json.loads, done.stdout.splitlines())
        assert not [m for m in messages if m["reason"] == "compiler-message"]
        return output, not all(message.get("fresh", True) for message in messages)

    with cargo.exclusive_target_dir(crate):
        save_model(crate, DENSE)
        first, _ = run()
        assert run() == (first, False)
        save_model(crate, DENSE.replace("Tanh", "Neg"))
        second, _ = run()
    np.testing.assert_allclose(first, np.tanh([3.25, 0]), atol=1e-6)
    np.testing.assert_allclose(second, [-3.25, 0], atol=1e-6)
