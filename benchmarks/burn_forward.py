"""Generated Burn beside burn-onnx's code: from the ONNX file to a first result, and per pass."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean, median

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
# The seconds of each contender that is right, and the fault of each other one.
_Contest = tuple[dict[str, list[float]], dict[str, str]]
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
        let ({outputs}) = {call};
        {data}
    }});
}}
"""


def run(workspace: Workspace) -> list[Table]:
    crate = _Crate(workspace.scratch("burn"))
    crate.prepare()
    holder = _holder_to_avx2(crate.folder)
    forward: dict[str, _Contest] = {}
    building = Table(
        "From an ONNX file to a running Burn model", ("Model", "unonnx", "burn-onnx", "Ratio")
    )
    for name in workspace.chosen(*_MODELS):
        folder = corpus_model(workspace, name)
        commands: dict[str, contest.Command] = {_OURS: [crate.build(_OURS, folder)]}
        try:
            commands[_THEIRS] = [crate.build(_THEIRS, folder)]
        except subprocess.CalledProcessError as error:
            print(f"burn-onnx fails on {name}: {error.output[-600:]}", file=sys.stderr)
        if holder:
            commands |= {f"{who}_avx2": [*holder, *start] for who, start in commands.items()}
        commands["rten"] = [cargo.target_dir() / "release" / "rten", folder / "model.onnx"]
        commands["onnxruntime"] = _onnxruntime(folder)
        forward[name] = seconds, faults = contest.hold(folder, commands, workspace.rounds)
        if _OURS in faults:
            raise RuntimeError(f"{name} can't be timed: {faults}")
        if name in _BUILD_IS_TIMED and _THEIRS in seconds:
            builds = {w: partial(timed, partial(crate.start, w, folder)) for w in (_OURS, _THEIRS)}
            seconds = interleaved(builds, min(workspace.rounds, 3))
            building.rows.append(_row(name, seconds, "{:.1f} s", 1))
    return [_forward_table(forward, has_avx2_column=bool(holder)), building]


def _forward_table(contests: dict[str, _Contest], has_avx2_column: bool) -> Table:
    columns = {who: (who, _THEIRS) for who in (_OURS, "rten", "onnxruntime")}
    if has_avx2_column:
        columns["unonnx, both held to AVX2"] = (f"{_OURS}_avx2", f"{_THEIRS}_avx2")
    table = Table("Burn forward time, over burn-onnx's", ("Model", "burn-onnx", *columns))
    ratios: dict[str, list[float]] = {title: [] for title in columns}
    for name, (seconds, faults) in contests.items():
        cells = {who: f"{median(times) * 1e3:.0f} ms" for who, times in seconds.items()} | faults
        row = [name, cells.get(_THEIRS, "fails")]
        for title, (who, peer) in columns.items():
            if who in seconds and peer in seconds:
                ratios[title].append(median_ratio(seconds[who], seconds[peer]))
                cells[who] = f"{ratios[title][-1]:.2f}"
            row.append(cells[who])
        table.rows.append(row)
    means = (f"{geometric_mean(column):.2f}" if column else "" for column in ratios.values())
    table.rows.append(["Geometric mean", "", *means])
    return table


def _onnxruntime(folder: Path) -> contest.Command:
    script = Path(__file__).with_name("torch_contender.py")
    names = json.dumps(list(np.load(folder / "inputs.npz")))
    return [sys.executable, script, "onnxruntime", folder / "model.onnx", "cpu", names]


def _holder_to_avx2(folder: Path) -> list[str]:
    """What to put before a command to hide AVX-512 from it. Nothing if that can't be done."""
    if not {"avx512f", "cpuid_fault"} <= set(Path("/proc/cpuinfo").read_text().split()):
        return []
    source, library = Path(__file__).with_name("without_avx512.c"), folder / "without_avx512.so"
    run_process(["cc", "-shared", "-fPIC", "-O2", source, "-o", library])
    return ["env", f"LD_PRELOAD={library}"]


def _row(name: str, seconds: dict[str, list[float]], form: str, scale: float) -> list[str]:
    medians = [form.format(median(seconds[who]) * scale) for who in (_OURS, _THEIRS)]
    return [name, *medians, f"{median_ratio(seconds[_OURS], seconds[_THEIRS]):.2f}"]


@dataclass(frozen=True)
class _Crate:
    """Holds the contenders, so that they share Burn's build, its features and the profile."""

    folder: Path

    def prepare(self) -> None:
        shutil.copytree(Path(__file__).with_name("burn_peer"), self.folder, dirs_exist_ok=True)
        (self.folder / "examples").mkdir(exist_ok=True)
        if not (self.folder / "Cargo.lock").exists():
            shutil.copy(cargo.TEMPLATE / "Cargo.lock", self.folder)
        self._cargo("--bins")

    def build(self, who: str, model_folder: Path, call: str = "") -> Path:
        """`call` is Rust code that makes one tensor, to be timed in place of `forward`."""
        model, out = model_folder / "model.onnx", self.folder / "generated" / who
        shutil.rmtree(out, ignore_errors=True)
        out.parent.mkdir(exist_ok=True)
        if who == _OURS:
            flags = ["--target=burn", "--single-file", "--kernels", "--no-validate", f"--out={out}"]
            run_process([UNONNX, "convert", model, *flags])
        else:
            run_process([cargo.target_dir() / "release" / "contest", model, out])
        reads = {name: f'inputs.read("{name}")' for name in np.load(model_folder / "inputs.npz")}
        outputs = [f"output{at}" for at in range(1 if call else _output_count(model_folder))]
        data = f"vec![{', '.join(f'{output}.into_data()' for output in outputs)}]"
        if who == _OURS and not call and (past := [n for n in reads if n.startswith("past")]):
            # A decoder takes and returns its cache as one list.
            reads["past"] = f"vec![{', '.join(map(reads.pop, past))}]"
            outputs = ["logits", "present"]
            data = "let cache = present.into_iter().map(|tensor| tensor.into_data());\n"
            data += "std::iter::once(logits.into_data()).chain(cache).collect()"
        source = _EXAMPLE.format(
            who=who,
            weights=json.dumps(str(out / "model.bpk"), ensure_ascii=False),
            call=call or f"model.forward({', '.join(reads.values())})",
            outputs=", ".join(outputs),
            data=data,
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


def crate_contender(workspace: Workspace, model_folder: Path, call: str = "") -> Path:
    """The program that runs unonnx's code for a model in a contest."""
    crate = _Crate(workspace.scratch("burn"))
    crate.prepare()
    return crate.build(_OURS, model_folder, call)
