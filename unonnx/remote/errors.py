"""What the client raises when the server doesn't deliver."""

from unonnx.errors import Blocker, ConversionError, UsageError
from unonnx.schemas import Conversion, Problem, ProblemKind

_OVER_A_LIMIT = {
    ProblemKind.UPLOAD_TOO_LARGE.uri,
    ProblemKind.QUOTA_EXCEEDED.uri,
    ProblemKind.TIMED_OUT.uri,
    ProblemKind.OUT_OF_MEMORY.uri,
    ProblemKind.OUT_OF_DISK.uri,
}


class ServerError(Exception):
    """The server was unreachable or didn't do what was asked. `problem` is its answer, if any."""

    def __init__(self, message: str, problem: Problem | None = None) -> None:
        super().__init__(message)
        self.problem = problem


def error_for(problem: Problem) -> Exception:
    """The error that a conversion on this machine would raise, where there is one."""
    if problem.type == ProblemKind.MODEL_REFUSED.uri:
        return ConversionError(problem.blockers or [Blocker(problem.detail)])
    if problem.type in _OVER_A_LIMIT:
        return ConversionError([Blocker(problem.detail)])
    if problem.type in (ProblemKind.INVALID_INPUTS.uri, ProblemKind.INVALID_WEIGHTS.uri):
        return UsageError(problem.detail)
    return ServerError(f"{problem.title}. {problem.detail}", problem)


def why_no_bundle(conversion: Conversion) -> Exception:
    if conversion.error is None:
        return ServerError(f"Conversion {conversion.id} has no bundle: it is {conversion.status}.")
    return error_for(conversion.error)
