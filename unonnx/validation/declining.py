"""Input sets that a bundle declines, because its target can't follow the model there."""

import hashlib
import re
from pathlib import Path

from unonnx.report import Report


def declined_condition(error: str, report: Report) -> str | None:
    """What the bundle says that it needs, if the conversion knows of that condition.

    Anything else is a failure, or an edit could turn any fault into a condition.
    """
    # Imported late, since it loads the compiler and most runs have no error.
    from unonnx.codegen import UNSUPPORTED_INPUT

    # A traceback also quotes the source, so it is the last mention that counts.
    said = re.findall(f"{re.escape(UNSUPPORTED_INPUT)}(.*)", error)
    if not said:
        return None
    if report.operators_before is None:  # The conversion's report is gone.
        return str(said[-1])
    return next((c.needs for c in report.conditions if said[-1].startswith(c.needs)), None)


def is_as_generated(bundle: Path, report: Report) -> bool:
    """Whether the source is the compiler's, so that it declines no more than it has to."""
    file = report.options.source_file(report.target)
    try:
        digest = hashlib.sha256((bundle / file).read_bytes()).hexdigest()
    except OSError:
        return False
    return report.operators_before is not None and report.files.get(file, digest) == digest
