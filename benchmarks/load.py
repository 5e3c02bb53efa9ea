"""500 validated conversions from 20 clients, each of which polls until its job has ended."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import quantiles
from typing import NamedTuple

import httpx

from benchmarks.measure import Table, Workspace
from benchmarks.servers import ROUTE, service, small_model

_CONVERSIONS, _CLIENTS = 500, 20
_POLL_SECONDS = 0.5
_LIMIT_SECONDS = 1200


class _Outcome(NamedTuple):
    id: str
    verdict: str | None
    seconds: float
    status_seconds: list[float]


def run(workspace: Workspace) -> list[Table]:
    header = ("Mode", "Lost", "Run twice", "Per minute", "Job p99", "Status p50", "Status p99")
    table = Table(f"{_CONVERSIONS} conversions from {_CLIENTS} clients", header)
    models = [small_model(number) for number in range(_CONVERSIONS)]
    for mode, workers in (("embedded", 0), ("Celery, 2 workers", 2)):
        table.rows.append([mode, *_measure(models, workers)])
    return [table]


def _measure(models: list[bytes], workers: int) -> list[str]:
    with (
        service(workers) as running,
        httpx.Client(base_url=running.url, timeout=60) as http,
        ThreadPoolExecutor(_CLIENTS) as clients,
    ):
        start = time.monotonic()
        outcomes = list(clients.map(partial(_convert, http, start + _LIMIT_SECONDS), models))
        elapsed = time.monotonic() - start
        lines = [line for process in running.processes for line in process.log().splitlines()]
    records = [json.loads(line) for line in lines if line.startswith("{")]
    starts = Counter(
        record["conversion_id"]
        for record in records
        if record["message"].startswith("attempt") and record["message"].endswith("started")
    )
    done = {o.id for o in outcomes if o.verdict == "match" and starts[o.id]}
    status = quantiles([s for outcome in outcomes for s in outcome.status_seconds], n=100)
    return [
        str(len(models) - len(done)),
        str(sum(times > 1 for times in starts.values())),
        f"{len(done) / elapsed * 60:.0f}",
        f"{quantiles([outcome.seconds for outcome in outcomes], n=100)[98]:.1f} s",
        f"{status[49] * 1e3:.0f} ms",
        f"{status[98] * 1e3:.0f} ms",
    ]


def _convert(http: httpx.Client, deadline: float, model: bytes) -> _Outcome:
    start = time.monotonic()
    if start > deadline:
        return _Outcome("", None, 0, [])
    answer = http.post(ROUTE, files={"model": ("model.onnx", model)}).raise_for_status().json()
    waits = []
    while answer["status"] in ("queued", "running") and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        response = http.get(f"{ROUTE}/{answer['id']}").raise_for_status()
        waits.append(response.elapsed.total_seconds())
        answer = response.json()
    return _Outcome(answer["id"], answer["verdict"], time.monotonic() - start, waits)
