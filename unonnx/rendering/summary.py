"""What every format says about a conversion, whether or not it gave a bundle."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from unonnx.errors import Blocker, ConversionError
from unonnx.options import Options, Target
from unonnx.rendering import wording
from unonnx.report import InputSetResult, Method, OutputResult, Report, Verdict

# `skipped` is a `not_run` that was asked for, and `by_layers` a `match` whose outputs differ.
State = Verdict | Literal["by_layers", "skipped", "refused", "error"]

# The browser's page has the same words.
_HEADLINES: dict[State, str] = {
    "match": "{code} matches the {other}",
    "by_layers": "{code} matches layer by layer, but its outputs differ",
    "mismatch": "{code} does not match the {other}",
    "inconclusive": "{code} ran, but a match is not proved",
    "not_run": "{code} is written, but was not checked",
    "skipped": "{code} is written, but was not checked",
    "refused": "The model can't be converted",
    "error": "The conversion did not finish",
}
_TARGETS: dict[Target, str] = {"pytorch": "PyTorch", "burn": "Burn"}


def state_of(verdict: Verdict, method: Method | None, options: Options) -> State:
    if not options.run_validation:
        return "skipped"
    return "by_layers" if method == "layer_by_layer" else verdict


@dataclass(frozen=True)
class Summary:
    model: str
    target: Target | None
    state: State
    reason: str
    report: Report | None = None
    blockers: Sequence[Blocker] = ()
    notes: Sequence[str] = ()

    @classmethod
    def of_report(cls, model: str, report: Report) -> Self:
        state = state_of(report.verdict, report.method, report.options)
        notes = [*wording.conditions(report), *wording.batch(report), *report.notes]
        return cls(model, report.target, state, report.reason, report, notes=notes)

    @classmethod
    def of_error(cls, model: str, target: Target | None, error: Exception) -> Self:
        if not isinstance(error, ConversionError):
            return cls(model, target, "error", str(error) or type(error).__name__)
        count = len(error.blockers)
        reason = "It has one blocker." if count == 1 else f"It has {count} blockers."
        return cls(model, target, "refused", reason, blockers=error.blockers)

    @property
    def headline(self) -> str:
        source = f"{self.framework} code"
        if self.report and self.report.update:
            return _HEADLINES[self.state].format(code="The new ONNX file", other=source)
        return _HEADLINES[self.state].format(code=f"The {source}", other="original")

    @property
    def label(self) -> str:
        """The state by the name that the command and the REST API have for it."""
        return {"skipped": "not_run", "by_layers": "match"}.get(self.state, self.state)

    @property
    def title(self) -> str:
        """The label, for people."""
        return "match by layers" if self.state == "by_layers" else self.label

    @property
    def framework(self) -> str | None:
        return _TARGETS[self.target] if self.target else None

    @property
    def next_step(self) -> str | None:
        if self.state == "by_layers":
            return wording.AFTER_A_MATCH_BY_LAYERS
        step = self.report and self.report.next_step
        return wording.next_step(step) if step else None

    @property
    def coverage(self) -> list[str]:
        return wording.coverage(self.report) if self.report else []

    @property
    def runs(self) -> list[InputSetResult]:
        return self.report.input_sets if self.report else []

    def outputs(self) -> list[tuple[InputSetResult, OutputResult]]:
        """Those that differ come first, so that a table that is cut short still shows them."""
        rows = [(run, output) for run in self.runs for output in run.outputs]
        return sorted(rows, key=lambda row: row[1].verdict != "mismatch")
