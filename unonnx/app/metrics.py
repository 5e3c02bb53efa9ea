"""Prometheus metrics. They come from the database, so every API process gives the same ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from unonnx.app.service import TheService
from unonnx.store.records import QUEUES
from unonnx.store.state import Store
from unonnx.store.totals import STAGE_BUCKETS, Series

router = APIRouter(tags=["probes"])

# For each total: the metric's name, its description and its labels.
_COUNTERS = {
    "finished": ("unonnx_jobs_finished", "Jobs that have ended.", ["target", "status"]),
    "verdicts": ("unonnx_verdicts", "Verdicts of the jobs that succeeded.", ["target", "verdict"]),
    "reused": ("unonnx_results_reused", "Submissions answered without a job.", ["target"]),
}


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(service: TheService) -> PlainTextResponse:
    """Queue depths, workers, verdicts and stage times, for Prometheus."""
    text = generate_latest(_Metrics(service.store))
    return PlainTextResponse(text, media_type=CONTENT_TYPE_LATEST)


@dataclass
class _Metrics(Collector):
    store: Store

    def collect(self) -> Iterator[Metric]:
        yield from self._gauges()
        totals = self.store.jobs.read_totals()
        for total, (name, description, labels) in _COUNTERS.items():
            counter = CounterMetricFamily(name, description, labels=labels)
            for series, value in sorted(totals.items()):
                if series[0] == total:
                    counter.add_metric(series[1:], value)
            yield counter
        yield _stage_times(totals)

    def _gauges(self) -> Iterator[Metric]:
        jobs, workers = self.store.backlog.unfinished(), self.store.workers.present()
        depth = GaugeMetricFamily("unonnx_queue_depth", "Jobs that wait.", labels=["queue"])
        running = GaugeMetricFamily("unonnx_jobs_running", "Jobs that run.", labels=["queue"])
        serving = GaugeMetricFamily("unonnx_workers", "Workers that take jobs.", labels=["queue"])
        for queue in QUEUES:
            depth.add_metric([queue], jobs["queued", queue])
            running.add_metric([queue], jobs["running", queue])
            serving.add_metric([queue], sum(queue in worker.queues for worker in workers))
        yield from (depth, running, serving)


def _stage_times(totals: dict[Series, float]) -> Metric:
    histogram = HistogramMetricFamily(
        "unonnx_stage_seconds",
        "Stage times of the jobs that succeeded.",
        labels=["target", "stage"],
    )
    for (total, *labels), seconds in sorted(totals.items()):
        if total == "stage_seconds":
            runs = (totals.get(("stage_runs", *labels, str(top)), 0) for top in STAGE_BUCKETS)
            buckets = zip(map(floatToGoString, STAGE_BUCKETS), accumulate(runs), strict=True)
            histogram.add_metric(labels, list(buckets), seconds)
    return histogram
