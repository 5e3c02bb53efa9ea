"""The `unonnx` command."""

import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from types import FrameType
from typing import Annotated, NoReturn

import typer

from unonnx.cli import conversion, display, doctor, inspection, keys, service, updating
from unonnx.cli.exit_codes import ExitCode, exit_code_of_server_error
from unonnx.errors import ConversionError, UsageError
from unonnx.processes.failures import Crashed, fault_of_error
from unonnx.remote.errors import ServerError

# Plain help, because the boxed form cuts long flags short on a terminal of 80 columns.
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(conversion.convert)
app.command()(conversion.validate)
app.command()(updating.update)
app.command()(inspection.inspect)
app.command()(doctor.doctor)
app.command()(service.serve)
app.command()(service.worker)
app.add_typer(keys.app, name="keys")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"unonnx {version('unonnx')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Turn an ONNX model into readable PyTorch or Burn source, with numeric proof."""


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Exiting unwinds the stack, which removes a half-written bundle."""
    exits: list[SystemExit] = []

    def stop(number: int, frame: FrameType | None) -> None:
        exits.append(SystemExit(128 + number))
        raise exits[0]

    signal.signal(signal.SIGTERM, stop)
    try:
        yield
    except Exception:
        # The signal may come within an import, which turns the exit into an error of its own.
        if exits:
            raise exits[0] from None
        raise


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command and exit. No failure reaches the user as a traceback."""
    try:
        with _exiting_on_sigterm():
            app(arguments, prog_name="unonnx")
    except UsageError as error:
        display.show_error(str(error))
        sys.exit(ExitCode.USAGE)
    except ConversionError as error:
        display.show_refusal(error)
        sys.exit(ExitCode.REFUSED)
    except ServerError as error:
        display.show_error(str(error))
        sys.exit(exit_code_of_server_error(error))
    except Exception as error:
        cause = str(error) if isinstance(error, Crashed) else f"{type(error).__name__}: {error}"
        fault = fault_of_error(error)
        display.show_error(fault.detail if fault else f"Internal error. {cause}")
        sys.exit(ExitCode.INTERNAL)
    sys.exit(ExitCode.OK)
