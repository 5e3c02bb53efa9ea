"""The commands that run the service. They import it late, so that other commands start fast."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from unonnx.cli.exit_codes import ExitCode
from unonnx.errors import UsageError

DataOption = Annotated[
    Path | None,
    typer.Option(
        "--data",
        metavar="DIR",
        help="Folder for the database and the files. Default: UNONNX_DATA_DIR, or ./unonnx-data.",
    ),
]


class QueueName(StrEnum):
    CPU = "cpu"
    GPU = "gpu"
    BURN = "burn"


def serve(
    host: Annotated[str, typer.Option(help="Address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8000,
    data: DataOption = None,
    root_path: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="The path that a proxy serves it below. Default: UNONNX_ROOT_PATH."
        ),
    ] = None,
) -> None:
    """Serve the REST API. It runs the jobs too, unless UNONNX_BROKER_URL is set."""
    from unonnx.app.server import GRACE_SECONDS, run_server
    from unonnx.config.logs import start_logging
    from unonnx.config.settings import load_settings
    from unonnx.store.privacy import private_files
    from unonnx.store.state import Store
    from unonnx.worker.embedded import EmbeddedRunner
    from unonnx.worker.runner import Runner
    from unonnx.worker.stopping import Stopping

    with start_up_errors(), private_files():
        settings = load_settings(data_dir=data, root_path=root_path)
        start_logging(settings)
        store, stopping = Store.open(settings), Stopping()
        runner: Runner
        if settings.broker_url:
            from unonnx.worker.distributed import CeleryRunner

            runner = CeleryRunner(store)
        else:
            runner = EmbeddedRunner(store, stopping)
        stopping.exit_if_stuck_for(GRACE_SECONDS + settings.database_timeout)
        run_server(store, runner, stopping.begin, host, port)


def worker(
    concurrency: Annotated[int, typer.Option(min=1, help="Jobs to run at once.")] = 1,
    queue: Annotated[
        list[QueueName] | None,
        typer.Option(help="A queue to serve. Repeatable. Default: cpu, burn, and gpu with a GPU."),
    ] = None,
    data: DataOption = None,
) -> None:
    """Run a Celery worker that takes jobs from UNONNX_BROKER_URL."""
    from unonnx.config.logs import start_logging
    from unonnx.config.settings import load_settings
    from unonnx.store.privacy import private_files
    from unonnx.store.records import QUEUES
    from unonnx.store.state import Store
    from unonnx.worker.distributed import default_queues, run_worker

    with start_up_errors(), private_files():
        settings = load_settings(data_dir=data).shared_by(concurrency)
        if settings.broker_url is None:
            raise UsageError(
                "A worker needs UNONNX_BROKER_URL, such as redis://localhost:6379/0. "
                "Without a broker, `unonnx serve` runs the jobs itself."
            )
        start_logging(settings)
        queues = [name for name in QUEUES if name in queue] if queue else default_queues()
        status = run_worker(Store.open(settings), concurrency, queues)
    raise typer.Exit(ExitCode.INTERNAL if status else ExitCode.OK)


@contextmanager
def start_up_errors() -> Iterator[None]:
    """Turn a failure to start into one line and an exit status."""
    try:
        yield
    except KeyboardInterrupt:
        pass
    except (UsageError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        unreachable = isinstance(error, ConnectionError)
        raise typer.Exit(ExitCode.INTERNAL if unreachable else ExitCode.USAGE) from None
