"""Everything that a process of the service opens at start."""

from dataclasses import dataclass

from unonnx.config.settings import Settings
from unonnx.store.blobs import Blobs
from unonnx.store.database import open_database
from unonnx.store.jobs import Jobs
from unonnx.store.keys import Keys
from unonnx.store.loose import LooseFolders
from unonnx.store.webhooks import Webhooks
from unonnx.store.workers import Workers


@dataclass(frozen=True)
class Store:
    settings: Settings
    jobs: Jobs
    keys: Keys
    loose: LooseFolders
    workers: Workers
    webhooks: Webhooks
    blobs: Blobs

    @classmethod
    def open(cls, settings: Settings) -> "Store":
        engine = open_database(settings)
        tables = Jobs(engine), Keys(engine), LooseFolders(engine), Workers(engine), Webhooks(engine)
        return cls(settings, *tables, Blobs(settings))

    def remove_folder(self, id: str) -> None:
        """Remove the files of a conversion that has no row."""
        self.blobs.delete_conversion(id)
        self.loose.forget(id)
