"""Running totals for the metrics. In the database, they cover all processes and outlive rows."""

import bisect
import json
from collections.abc import Mapping

import sqlalchemy as sa

from unonnx.store.tables import totals, upsert

STAGE_BUCKETS = (0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, float("inf"))

Series = tuple[str, ...]
"""A total's name, then the values of its labels."""


def add(connection: sa.Connection, amounts: Mapping[Series, float]) -> None:
    # In one order everywhere, or two transactions could each wait for the other's row.
    for series, amount in sorted(amounts.items()):
        row = {"series": json.dumps(series), "value": amount}
        connection.execute(upsert(connection, totals, row, {"value": totals.c.value + amount}))


def read(connection: sa.Connection) -> dict[Series, float]:
    rows = connection.execute(totals.select())
    return {tuple(json.loads(series)): value for series, value in rows}


def of_stages(target: str, timings: Mapping[str, float]) -> dict[Series, float]:
    amounts: dict[Series, float] = {}
    for stage, seconds in timings.items():
        bucket = STAGE_BUCKETS[bisect.bisect_left(STAGE_BUCKETS, seconds)]
        amounts["stage_runs", target, stage, str(bucket)] = 1
        amounts["stage_seconds", target, stage] = seconds
    return amounts
