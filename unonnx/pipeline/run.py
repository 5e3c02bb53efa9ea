"""The parent's side of a job: start the child, follow its stages, write the report."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import get_args

from pydantic import ValidationError

from unonnx.errors import ConversionError, UsageError
from unonnx.options import GENERATION_OPTIONS, Device, Options, Target
from unonnx.pipeline.bundle import blank_report, find_name, find_target
from unonnx.pipeline.digests import bundle_digests
from unonnx.pipeline.messages import Event, Job, NewWeights
from unonnx.processes import progress
from unonnx.processes.failures import Crashed, HostFailed, blaming_the_host
from unonnx.processes.lifetime import Starter, read_child_lines
from unonnx.report import REPORT_FILE, NextStep, Report

# -P keeps an onnx.py or a numpy.py in the working folder from being imported.
_CHILD = [sys.executable, "-P", "-m", "unonnx.pipeline.child"]


def run_pipeline(
    model: Path,
    out: Path,
    target: Target,
    options: Options,
    inputs: Sequence[Path] = (),
    *,
    functions: Sequence[Path] = (),
    examples: Sequence[Path] = (),
    data: Sequence[str] = (),
    on_stage: Callable[[str], None] = lambda stage: None,
    should_stop: Callable[[], bool] = lambda: False,
    timeout: float | None = None,
    starter: Starter | None = None,
) -> Report:
    """Fill the empty folder `out` with a validated bundle, its report included.

    Raises ConversionError, UsageError, Stopped, TimedOut or Crashed, after which `out` may hold
    part of a bundle. A fault of the machine is a HostFailed, or the report's `host_fault` once the
    bundle is whole. Both callbacks are called on the caller's thread. `starter` starts the child,
    which is otherwise a new interpreter.
    """
    job = Job(
        model=model,
        bundle=out,
        target=target,
        options=with_default_device(options, target),
        inputs=list(inputs),
        functions=list(functions),
        examples=list(examples),
        data=list(data),
    )
    return _run(job, on_stage, should_stop, timeout, starter)


def validate_again(
    model: Path,
    bundle: Path,
    options: Options,
    inputs: Sequence[Path] = (),
    *,
    functions: Sequence[Path] = (),
    examples: Sequence[Path] = (),
    on_stage: Callable[[str], None] = lambda stage: None,
) -> Report:
    """Validate a bundle as it is now, and replace its report.

    The earlier report says how the source was generated, which probing it needs to know.
    """
    report = _report_to_revise(model, bundle, options)
    job = Job(
        model=model,
        bundle=bundle,
        target=report.target,
        options=report.options,
        inputs=list(inputs),
        functions=list(functions),
        examples=list(examples),
        report=report,
    )
    return _run(job, on_stage, should_stop=lambda: False, timeout=None)


def run_update(
    model: Path,
    bundle: Path,
    weights: Path | None,
    out: Path,
    options: Options,
    inputs: Sequence[Path] = (),
    *,
    functions: Sequence[Path] = (),
    on_stage: Callable[[str], None] = lambda stage: None,
    should_stop: Callable[[], bool] = lambda: False,
    timeout: float | None = None,
    starter: Starter | None = None,
) -> Report:
    """Write `out`, the model with new weights, and beside it its data and its report.

    Its folder must be empty. Raises as `run_pipeline` does.
    """
    report = _report_to_revise(model, bundle, options)
    if report.operators_before is None:
        raise UsageError(
            f"The bundle wasn't made from {model.name}, or its {REPORT_FILE} is gone. "
            "Give the very file that was converted."
        )
    job = Job(
        model=model,
        bundle=bundle,
        target=report.target,
        options=report.options,
        inputs=list(inputs),
        functions=list(functions),
        report=report,
        update=NewWeights(weights=weights, out=out),
    )
    return _run(job, on_stage, should_stop, timeout, starter)


def _report_to_revise(model: Path, bundle: Path, options: Options) -> Report:
    """A blank one, but for what the bundle's own says of how it was made from this model."""
    try:
        earlier = Report.read(bundle)
    except (OSError, ValidationError):
        earlier = None
    options = options.model_copy(update={"name": find_name(bundle, earlier)})
    target = find_target(bundle, options.name, preferred=earlier.target if earlier else None)
    report = blank_report(model, target, with_default_device(options, target))
    # Not taken anew, so that edits still show as edits after they have been validated.
    report.files = earlier.files if earlier else {}
    if earlier and (earlier.model_sha256, earlier.target) == (report.model_sha256, target):
        kept = {name: getattr(earlier.options, name) for name in GENERATION_OPTIONS}
        kept["dims"] = earlier.options.dims | options.dims
        report.options = report.options.model_copy(update=kept)
        report.disabled_fusions = earlier.disabled_fusions
        report.parameter_count = earlier.parameter_count
        report.operators_before = earlier.operators_before
        report.operators_after = earlier.operators_after
        report.is_random = earlier.is_random
        report.structure = earlier.structure
        report.conditions = earlier.conditions
        report.batch = earlier.batch
        report.decoder = earlier.decoder
        report.half_precision = earlier.half_precision
    return report


def with_default_device(options: Options, target: Target) -> Options:
    """Raises UsageError if the options don't suit the target."""
    if misfit := options.misfit(target):
        raise UsageError(misfit)
    device = os.environ.get("UNONNX_DEVICE", "").lower() or "auto"
    if device not in get_args(Device):
        raise UsageError(f"UNONNX_DEVICE is {device!r}, but must be auto, cpu, cuda or wgpu.")
    settled = options.model_copy(update={"device": device})
    return settled if options.device == "auto" and not settled.misfit(target) else options


@blaming_the_host()
def _run(
    job: Job,
    on_stage: Callable[[str], None],
    should_stop: Callable[[], bool],
    timeout: float | None,
    starter: Starter | None = None,
) -> Report:
    report = None if job.update else job.report
    stages = _Stages(on_stage)
    stages.enter("update" if job.update else "reference" if report else "generate")
    lines = read_child_lines(
        starter or _CHILD, job.model_dump_json().encode(), should_stop, timeout
    )
    try:
        with closing(lines):
            for event in map(Event.model_validate_json, lines):
                if event.stage is not None:
                    stages.enter(event.stage)
                elif event.progress is not None:
                    progress.tell(*event.progress)
                elif event.generated is not None:
                    report = event.generated
                elif event.finished is not None:
                    report = event.finished
                    break
                elif event.blockers is not None:
                    raise ConversionError(event.blockers)
                elif event.usage_error is not None:
                    raise UsageError(event.usage_error)
                elif event.host_fault is not None:
                    raise HostFailed(event.host_fault)
                else:
                    raise Crashed(event.internal_error)
    except Crashed as crash:
        if report is None:
            raise
        # The source is whole, and worth having even though it couldn't be proved.
        report.reason = f"Validation broke off in its {stages.current} stage. {crash}"
        report.host_fault = fault = crash.fault if isinstance(crash, HostFailed) else None
        report.next_step = NextStep.after(fault) if fault else NextStep(action="report_bug")
    assert report is not None
    report.timings = stages.timings()
    if job.update:
        report.files = bundle_digests(job.update.out.parent, {})
    elif job.report is None:
        report.files = bundle_digests(job.bundle, report.files)
    report.write(job.update.out.parent if job.update else job.bundle)
    return report


class _Stages:
    """Announces each stage once, and times it."""

    def __init__(self, on_stage: Callable[[str], None]) -> None:
        self._on_stage = on_stage
        self._starts: dict[str, float] = {}
        self.current = ""

    def enter(self, stage: str) -> None:
        if stage not in self._starts:
            self._starts[stage] = time.monotonic()
            self.current = stage
            self._on_stage(stage)

    def timings(self) -> dict[str, float]:
        ends = [*self._starts.values(), time.monotonic()][1:]
        return {
            stage: round(end - start, 3)
            for (stage, start), end in zip(self._starts.items(), ends, strict=True)
        }
