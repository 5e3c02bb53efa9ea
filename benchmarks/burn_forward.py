"""Generated Burn beside burn-onnx's code: from the ONNX file to a first result, and per pass."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import median

import numpy as np
import onnx

from benchmarks import contest
from benchmarks.environments import corpus_model
from benchmarks.measure import (
    UNONNX,
    Table,
    Workspace,
    interleaved,
    median_ratio,
    run_process,
    timed,
)
from unonnx.processes import cargo

_MODELS = (
    *("minilm", "distilbert_sst2", "distilgpt2", "vit", "whisper_tiny_encoder"),
    *("resnet18", "resnet50", "ocr_rec"),
)
_BUILD_IS_TIMED = ("minilm", "vit")
_OURS, _THEIRS = "unonnx", "burn_onnx"
_EXAMPLE = """\
#![allow(warnings)]
extern crate alloc;
#[path = "../src/contender.rs"]
mod contender;
mod model {{
    include!("../generated/{who}/model.rs");
}}

fn main() {{
    let model = model::Model::from_file({weights}, &Default::default());
    contender::serve(|inputs| {{
        let ({outputs}) = model.forward({arguments});
        vec![{data}]
    }});
}}
"""


def run(workspace: Workspace) -> list[Table]:
    crate = _Crate(workspace.scratch("burn"))
    crate.prepare()
    header = ("Model", "unonnx", "burn-onnx", "Ratio")
    forward = Table("Burn forward time", header)
    building = Table("From an ONNX file to a running Burn model", header)
    for name in workspace.chosen(*_MODELS):
        folder = corpus_model(workspace, name)
        commands = {_OURS: [crate.build(_OURS, folder)]}
        try:
            commands[_THEIRS] = [crate.build(_THEIRS, folder)]
        except subprocess.CalledProcessError as error:
            print(f"burn-onnx fails on {name}: {error.output[-600:]}", file=sys.stderr)
        seconds, faults = contest.hold(folder, commands, workspace.rounds)
        if _OURS in faults:
            raise RuntimeError(f"{name} can't be timed: {faults}")
        if _THEIRS not in seconds:
            ours = f"{median(seconds[_OURS]) * 1e3:.0f} ms"
            forward.rows.append([name, ours, faults.get(_THEIRS, "fails"), ""])
            continue
        forward.rows.append(_row(name, seconds, "{:.0f} ms", 1e3))
        if name in _BUILD_IS_TIMED:
            builds = {who: partial(timed, partial(crate.start, who, folder)) for who in commands}
            seconds = interleaved(builds, min(workspace.rounds, 3))
            building.rows.append(_row(name, seconds, "{:.1f} s", 1))
    return [forward, building]


def _row(name: str, seconds: dict[str, list[float]], form: str, scale: float) -> list[str]:
    medians = [form.format(median(seconds[who]) * scale) for who in (_OURS, _THEIRS)]
    return [name, *medians, f"{median_ratio(seconds[_OURS], seconds[_THEIRS]):.2f}"]


@dataclass(frozen=True)
class _Crate:
    """Holds both contenders, so that they share Burn's build, its features and the profile."""

    folder: Path

    def prepare(self) -> None:
        shutil.copytree(Path(__file__).with_name("burn_peer"), self.folder, dirs_exist_ok=True)
        (self.folder / "examples").mkdir(exist_ok=True)
        if not (self.folder / "Cargo.lock").exists():
            shutil.copy(cargo.TEMPLATE / "Cargo.lock", self.folder)
        self._cargo("--bin=contest")

    def build(self, who: str, model_folder: Path) -> Path:
        model, out = model_folder / "model.onnx", self.folder / "generated" / who
        shutil.rmtree(out, ignore_errors=True)
        out.parent.mkdir(exist_ok=True)
        if who == _OURS:
            flags = ["--target=burn", "--single-file", "--no-validate", f"--out={out}"]
            run_process([UNONNX, "convert", model, *flags])
        else:
            run_process([cargo.target_dir() / "release" / "contest", model, out])
        inputs = np.load(model_folder / "inputs.npz")
        outputs = [f"output{at}" for at in range(_output_count(model_folder))]
        source = _EXAMPLE.format(
            who=who,
            weights=json.dumps(str(out / "model.bpk"), ensure_ascii=False),
            arguments=", ".join(f'inputs.read("{name}")' for name in inputs),
            outputs=", ".join(outputs),
            data=", ".join(f"{output}.into_data()" for output in outputs),
        )
        (self.folder / "examples" / f"{who}.rs").write_text(source, encoding="utf-8")
        self._cargo(f"--example={who}")
        return cargo.target_dir() / "release" / "examples" / who

    def start(self, who: str, model_folder: Path) -> None:
        inputs = contest.write_inputs(model_folder, self.folder)
        run_process([self.build(who, model_folder), inputs, self.folder / "outputs"])

    def _cargo(self, what: str) -> None:
        flags = ["--release", "--quiet", f"--target-dir={cargo.target_dir()}"]
        run_process(["cargo", "build", what, *flags], self.folder)


@cache
def _output_count(model_folder: Path) -> int:
    return len(onnx.load(model_folder / "model.onnx", load_external_data=False).graph.output)


def crate_contender(workspace: Workspace, model_folder: Path) -> Path:
    """The program that runs unonnx's code for a model in a contest."""
    crate = _Crate(workspace.scratch("burn"))
    crate.prepare()
    return crate.build(_OURS, model_folder)
