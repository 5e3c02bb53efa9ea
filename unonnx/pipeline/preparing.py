"""The file that is converted and validated, where the options make it another than the user's."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from unonnx.options import Options
from unonnx.report import Report


@dataclass(frozen=True)
class Prepared:
    model: Path
    # The file that `model` is the float form of.
    quantized: Path | None = None
    operators_before: dict[str, int] | None = None
    notes: Sequence[str] = ()

    def describe(self, report: Report) -> Report:
        """The report, speaking of the user's file."""
        notes = list(dict.fromkeys([*report.notes, *self.notes]))
        operators = self.operators_before or report.operators_before
        return report.model_copy(update={"notes": notes, "operators_before": operators})


@contextmanager
def prepared(model: Path, functions: Sequence[Path], options: Options) -> Iterator[Prepared]:
    """The imports are late, since the service loads this module and never the compiler."""
    with ExitStack() as folders:

        def folder() -> Path:
            return Path(folders.enter_context(tempfile.TemporaryDirectory()))

        if functions:
            from unonnx.codegen.definitions import with_functions

            model = with_functions(model, functions, folder())
        yield _dequantized(model, folder()) if options.dequantize else Prepared(model)


def _dequantized(model: Path, folder: Path) -> Prepared:
    from unonnx.codegen.frontend.dequantizing.model import widen

    file, operators, left = widen(model, folder)
    notes = [f"Some nodes have no float form and stay quantised: {', '.join(left)}."] * bool(left)
    if file == model:
        return Prepared(model, notes=notes or ["Nothing in the model is quantised."])
    return Prepared(file, model, operators, notes)
