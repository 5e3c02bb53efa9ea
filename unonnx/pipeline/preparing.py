"""The file that is converted and validated, where that is another than the user's."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from unonnx.options import Options
from unonnx.pipeline.digests import sha256_of
from unonnx.report import Report
from unonnx.wording import some_of

_ORT_FORMAT = b"ORTM"
_MOST_NAMED = 10


@dataclass(frozen=True)
class Prepared:
    model: Path
    # The file that `model` is the float form of.
    quantized: Path | None = None
    operators_before: dict[str, int] | None = None
    notes: Sequence[str] = ()
    # Of the user's file, if that is not `model`.
    sha256: str | None = None
    unused_files: Sequence[str] = ()

    def describe(self, report: Report) -> Report:
        """The report, speaking of the user's files."""
        facts = {
            "notes": list(dict.fromkeys([*report.notes, *self.notes])),
            "operators_before": self.operators_before or report.operators_before,
            "model_sha256": (not report.update and self.sha256) or report.model_sha256,
            "unused_files": list(self.unused_files),
        }
        return report.model_copy(update=facts)


@contextmanager
def prepared(
    given: Path, functions: Sequence[Path], options: Options, unused: Sequence[str] = ()
) -> Iterator[Prepared]:
    """`unused` names the files that the caller knows to have no part in the conversion.

    The imports are late, since the service loads this module and never the compiler.
    """
    with ExitStack() as folders:

        def folder() -> Path:
            return Path(folders.enter_context(tempfile.TemporaryDirectory()))

        model, notes = given, []
        if _is_in_ort_format(model):
            from unonnx.pipeline.ort_format import saved_as_onnx

            model = saved_as_onnx(model, folder())
            notes.append("onnxruntime saved the .ort file as ONNX, and that was converted and run.")
        if functions:
            from unonnx.codegen.definitions import with_functions

            model, uncalled = with_functions(model, functions, folder())
            unused = [*unused, *(file.name for file in uncalled)]
        if unused:
            notes.append(f"Nothing used {some_of(map(repr, unused), _MOST_NAMED)}.")
        made = _dequantized(model, folder()) if options.dequantize else Prepared(model)
        sha256 = None if made.model == given else sha256_of(given)
        yield replace(made, notes=[*notes, *made.notes], sha256=sha256, unused_files=unused)


def _is_in_ort_format(model: Path) -> bool:
    with model.open("rb") as file:
        return file.read(8)[4:] == _ORT_FORMAT


def _dequantized(model: Path, folder: Path) -> Prepared:
    from unonnx.codegen.frontend.dequantizing.model import widen

    file, operators, left, _ = widen(model, folder)
    notes = [f"Some nodes have no float form and stay quantised: {', '.join(left)}."] * bool(left)
    if file == model:
        return Prepared(model, notes=notes or ["Nothing in the model is quantised."])
    return Prepared(file, model, operators, notes)
