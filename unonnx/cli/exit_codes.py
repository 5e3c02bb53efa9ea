"""The command's exit codes, which users' scripts depend on."""

from enum import IntEnum

from unonnx.report import Report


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
