"""The files that `--junit`, `--markdown` and `--html` ask for, and GitHub's step summary."""

import os
from collections.abc import Iterable
from pathlib import Path

from unonnx.cli import display
from unonnx.errors import UsageError
from unonnx.rendering import RENDERERS, Format, Summary


class ReportFiles:
    def __init__(
        self,
        sources: Iterable[Path],
        *,
        junit: Path | None,
        markdown: Path | None,
        html: Path | None,
    ) -> None:
        """Checks the paths now, before minutes go into a conversion. No path may be a source."""
        wanted: dict[Format, Path | None] = {"junit": junit, "markdown": markdown, "html": html}
        self._paths = {format: path for format, path in wanted.items() if path is not None}
        taken = {os.path.realpath(path) for path in sources}
        for format, path in self._paths.items():
            if os.path.realpath(path) in taken:
                raise UsageError(f"--{format} names {path}, which this command already uses.")
            taken.add(os.path.realpath(path))
            _check_writable(path)
        # An earlier run's result must not pass for that of one that is interrupted.
        for path in self._paths.values():
            if path.is_file() and not path.is_symlink():
                path.unlink()

    def write(self, summary: Summary) -> None:
        for format, path in self._paths.items():
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(RENDERERS[format](summary), encoding="utf-8")
            except OSError as error:
                raise UsageError(f"Can't write {path}: {error.strerror}.") from None
        if step_summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            try:
                with open(step_summary, "a", encoding="utf-8") as file:
                    file.write(f"\n{RENDERERS['markdown'](summary)}")
            except OSError as error:
                # Containers often inherit the variable without the file, and nobody asked for it.
                display.show_warning(f"Can't add to GITHUB_STEP_SUMMARY: {error.strerror}.")


def _check_writable(path: Path) -> None:
    if os.path.isdir(path):
        raise UsageError(f"Can't write {path}: it is a folder.")
    nearest = next(folder for folder in path.absolute().parents if os.path.exists(folder))
    if not nearest.is_dir():
        raise UsageError(f"Can't write {path}: {nearest} is a file.")
    is_special = os.path.exists(path) and (path.is_symlink() or not path.is_file())
    if not os.access(path if is_special else nearest, os.W_OK):
        raise UsageError(f"Can't write {path}: permission is denied.")
