"""Everything that a process of the service opens at start."""

from dataclasses import dataclass

from unonnx.store.blobs import Blobs
from unonnx.store.database import open_database
from unonnx.store.jobs import Jobs
from unonnx.store.settings import Settings


@dataclass(frozen=True)
class Store:
    settings: Settings
    jobs: Jobs
    blobs: Blobs

    @classmethod
    def open(cls, settings: Settings) -> "Store":
        return cls(settings, Jobs(open_database(settings)), Blobs(settings))
