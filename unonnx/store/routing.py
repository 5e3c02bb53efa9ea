"""Which jobs the workers of a queue may take.

A job that only prefers a GPU is in the `cpu` queue. Where it goes depends on who is up just then.
"""

from collections.abc import Sequence
from datetime import timedelta

import sqlalchemy as sa

from unonnx.store.records import Queue
from unonnx.store.tables import conversions, now
from unonnx.store.workers import Worker

# After this, a busy GPU no longer keeps other workers idle.
GPU_FIRST_FOR = timedelta(minutes=1)

_row = conversions.c


def is_for(queue: Queue, present: Sequence[Worker]) -> sa.ColumnElement[bool]:
    own = _row.queue == queue
    gpu_workers = [worker for worker in present if "gpu" in worker.queues]
    if not gpu_workers:
        return own
    if queue == "gpu":
        return own | _row.prefers_gpu
    if not any("cpu" in worker.queues for worker in present):
        return own & ~_row.prefers_gpu
    if any(worker.gpus for worker in gpu_workers):
        return own & ~(_row.prefers_gpu & (_row.created_at > now() - GPU_FIRST_FOR))
    return own
