"""The command's exit codes, which users' scripts depend on."""

from enum import IntEnum

from unonnx.remote.errors import ServerError
from unonnx.report import Report
from unonnx.schemas import ProblemKind

_USERS_FAULTS = {
    kind.uri
    for kind in (ProblemKind.INVALID_REQUEST, ProblemKind.UNAUTHORIZED, ProblemKind.FOREIGN_SITE)
}


class ExitCode(IntEnum):
    OK = 0
    MISMATCH = 1
    USAGE = 2
    REFUSED = 3
    NOT_PROVED = 4
    INTERNAL = 5


def exit_code(report: Report) -> ExitCode:
    if report.verdict == "match" or not report.options.run_validation:
        return ExitCode.OK
    return ExitCode.MISMATCH if report.verdict == "mismatch" else ExitCode.NOT_PROVED


def exit_code_of_server_error(error: ServerError) -> ExitCode:
    is_usage = error.problem is not None and error.problem.type in _USERS_FAULTS
    return ExitCode.USAGE if is_usage else ExitCode.INTERNAL
