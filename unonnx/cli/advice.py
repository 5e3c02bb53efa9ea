"""A report's next step, as options and commands to type."""

import shlex
from pathlib import Path

from unonnx.report import Action, NextStep

_ADVICE: dict[Action, str] = {
    "validate": "Prove the bundle with: {again}",
    "fill_in_functions": "Write the functions, from {place} on, then run: {again} --functions FILE",
    "install_rust": "Get Rust working (https://rustup.rs), then run: {again}",
    "install_torch": "Install PyTorch (pip install torch), then run: {again}",
    "give_inputs": "Give real inputs, or pin the axes with --dim NAME=N: {again} --inputs FILE",
    "give_supported_inputs": (
        "Give inputs that meet the condition, or convert with another --target: "
        "{again} --inputs FILE"
    ),
    "raise_run_timeout": (
        "If the model never ends on these inputs, give others with --inputs. If it is only slow, "
        "run: {again} --run-timeout {longer}"
    ),
    "free_disk": "Free some disk space, or set TMPDIR to a folder with room, then run: {again}",
    "add_memory": "Where there is more memory, or with smaller --inputs, run: {again}",
    "retry": "Try again: {again}",
    "fix_source": (
        "If you haven't edited the bundle, please report this. Correct it at {place}, "
        "then run: {again}"
    ),
    "loosen_tolerance": "Raise --rtol and --atol, or leave them out: {again}",
    "use_full_precision": "Convert again without --precision half.",
    "check_yourself": "Judge the bundle by your own measure, such as accuracy on your data.",
    "report_bug": "This is a fault in unonnx. Please report it, with report.json.",
}


def advice(step: NextStep, again: list[str], bundle: Path) -> str:
    return _ADVICE[step.action].format(
        again=shlex.join(["unonnx", *again]),
        place=":".join(map(str, filter(None, (bundle / (step.file or ""), step.line)))),
        longer=f"{10 * (step.seconds or 0):g}",
    )
