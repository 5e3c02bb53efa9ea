"""Services on loopback, and small models to send them."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import graphs
from tests.service import processes

ROUTE = "/v1/conversions"
# Limits are for strangers. Here they would only measure themselves.
_UNLIMITED = {"requests_per_minute": 10**9, "max_queued_per_key": 10**6}


class Service(NamedTuple):
    url: str
    processes: list[Any]


@contextmanager
def service(workers: int = 0) -> Iterator[Service]:
    """Embedded, or with so many Celery workers, Redis and PostgreSQL."""
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(io.StringIO()))  # Each process's log ends up there.
        data = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings: dict[str, object] = dict(_UNLIMITED)
        if workers:
            port = processes.free_port()
            stack.enter_context(processes.redis(port))
            settings["broker_url"] = f"redis://127.0.0.1:{port}/0"
            settings["database_url"] = stack.enter_context(processes.postgresql())
        api = stack.enter_context(processes.serve(data, **settings))
        started = [stack.enter_context(processes.worker(data, **settings)) for _ in range(workers)]
        yield Service(api.url, [api, *started])


def small_model(number: int) -> bytes:
    """Each number gives other weights, or the service would answer with an earlier result."""
    with tempfile.TemporaryDirectory() as folder:
        return graphs.sized("blocks", 18, Path(folder, "model.onnx"), seed=number).read_bytes()
