"""Submit to verdict on a warm service, over what a cold process needs just to import."""

import sys
from itertools import count
from statistics import median

import httpx

from benchmarks.measure import Table, Workspace, interleaved, median_ratio, run_process, timed
from benchmarks.servers import ROUTE, service, small_model


def run(workspace: Workspace) -> list[Table]:
    header = ("Mode", "Submit to verdict", "Cold import", "Ratio")
    table = Table("A small model on a warm service", header)
    for mode, workers in (("embedded", 0), ("Celery", 1)):
        ours, cold = _measure(workers, workspace.rounds).values()
        medians = (f"{median(times):.2f} s" for times in (ours, cold))
        table.rows.append([mode, *medians, f"{median_ratio(ours, cold):.2f}"])
    return [table]


def _measure(workers: int, rounds: int) -> dict[str, list[float]]:
    models = map(small_model, count())
    with service(workers) as running, httpx.Client(base_url=running.url, timeout=120) as http:

        def convert(model: bytes) -> None:
            files = {"model": ("model.onnx", model)}
            answer = http.post(ROUTE, files=files, headers={"Prefer": "wait=100"}).json()
            if answer["verdict"] != "match":
                raise RuntimeError(f"the conversion is no match: {answer}")

        def submit() -> float:
            model = next(models)
            return timed(lambda: convert(model))

        def start_cold() -> float:
            return run_process([sys.executable, "-c", "import torch, onnxruntime"]).seconds

        submit()
        return interleaved({"service": submit, "cold": start_cold}, rounds)
