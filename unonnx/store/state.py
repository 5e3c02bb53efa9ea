"""Everything that a process of the service opens at start."""

from dataclasses import dataclass
from datetime import timedelta

import sqlalchemy as sa

from unonnx.config.settings import Settings
from unonnx.store import sqlite
from unonnx.store.backlog import Backlog
from unonnx.store.blobs import Blobs
from unonnx.store.database import UNAVAILABLE, is_full, open_database
from unonnx.store.jobs import Jobs
from unonnx.store.keys import Keys
from unonnx.store.links import Links
from unonnx.store.loose import LooseFolders
from unonnx.store.webhooks import Webhooks
from unonnx.store.workers import Workers


@dataclass(frozen=True)
class Store:
    settings: Settings
    engine: sa.Engine
    jobs: Jobs
    backlog: Backlog
    keys: Keys
    links: Links
    loose: LooseFolders
    workers: Workers
    webhooks: Webhooks
    blobs: Blobs

    @classmethod
    def open(cls, settings: Settings) -> "Store":
        engine = open_database(settings)
        return cls(
            settings,
            engine,
            Jobs(engine, timedelta(seconds=settings.lease_timeout)),
            Backlog(engine),
            Keys(engine),
            Links(engine),
            LooseFolders(engine),
            Workers(engine),
            Webhooks(engine),
            Blobs(settings),
        )

    def close(self) -> None:
        self.engine.dispose()

    def keep_reserve(self) -> None:
        if self.engine.dialect.name == "sqlite":
            sqlite.keep_reserve(self.engine)

    def delete_conversion(self, id: str) -> None:
        """The row goes first, so that it lists no files that are gone, unless it needs room."""
        try:
            self.jobs.delete(id)
        except UNAVAILABLE as error:
            if not is_full(error):
                raise
            self.blobs.delete_conversion(id)
            self.jobs.delete(id)

    def remove_folder(self, id: str) -> None:
        """Remove the files of a conversion that has no row."""
        self.blobs.delete_conversion(id)
        self.loose.forget(id)
