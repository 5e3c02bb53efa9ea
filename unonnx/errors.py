"""The errors that callers can act on."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Blocker:
    """One reason why a model can't be converted. A fault of the whole file names no node."""

    reason: str
    node: str | None = None
    operator: str | None = None

    def __str__(self) -> str:
        if self.operator is None:
            return self.reason
        return f"{self.operator} (node {self.node!r}): {self.reason}"


class ConversionError(Exception):
    """The model was refused: it is invalid, unsupported or over a limit."""

    def __init__(self, blockers: Iterable[Blocker]) -> None:
        self.blockers = list(blockers)
        super().__init__(self.blockers)

    def __str__(self) -> str:
        return "\n".join(map(str, self.blockers))


def refusal(*reasons: str) -> ConversionError:
    """For faults of the whole file."""
    return ConversionError(map(Blocker, reasons))


class UsageError(ValueError):
    """An option, an inputs file or an output folder that can't be used as given."""
