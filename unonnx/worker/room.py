"""Whether a job has room on its disks now, could have it later, or never will."""

from unonnx.store.disks import MARGIN, Disk
from unonnx.store.records import Job
from unonnx.store.state import Store
from unonnx.worker import scratch

SCRATCH = "room in the worker's TMPDIR, whose disk is full"
STORAGE = "room in the storage, whose disk is full"

# With this share of a disk free, a job has it to itself.
_NEARLY_ALL = 0.9


class MustWait(Exception):
    """A fault of the host, which may pass. `waiting_for` is shown to users, so it names no path."""

    def __init__(self, waiting_for: str) -> None:
        super().__init__(waiting_for)
        self.waiting_for = waiting_for


class NeverFits(Exception):
    """The job is too large for a disk, even with nothing else on that."""


class Room:
    """The disks as they are when an attempt starts."""

    def __init__(self, store: Store, job: Job) -> None:
        self._job = job
        self._storage = store.blobs.disk()
        self._scratch = scratch.disk()

    def require_scratch(self, size: int) -> None:
        """`size` is all that the attempt will have there."""
        if self._scratch.size and size > self._capacity(self._scratch):
            raise self._never_fits(f"at least {size}", "the worker's TMPDIR", self._scratch)
        if not self._scratch.has_room(size):
            raise MustWait(SCRATCH)

    def scratch_ran_out(self) -> Exception:
        """Call once the attempt's files are gone."""
        capacity = self._capacity(self._scratch)
        had = min(self._scratch.free, scratch.disk().free)
        # The model and the bundle's weights are there at the same time.
        least = 2 * sum(file.size for file in self._job.uploads if file.role in ("model", "data"))
        if self._scratch.size and least > capacity:
            return self._never_fits(f"at least {least}", "the worker's TMPDIR", self._scratch)
        if self._scratch.size and had >= _NEARLY_ALL * capacity:
            return self._never_fits(f"more than {had}", "the worker's TMPDIR", self._scratch)
        return MustWait(SCRATCH)

    def storage_ran_out(self, size: int) -> Exception:
        if self._storage and self._storage.size:
            # On one disk, the archive is there twice until it is stored.
            needed = size * (2 if self._storage.device == self._scratch.device else 1)
            if needed > self._capacity(self._storage):
                return self._never_fits(str(needed), "the storage", self._storage)
        return MustWait(STORAGE)

    def _capacity(self, disk: Disk) -> int:
        """The most that can ever be free while the job exists."""
        holds_the_upload = self._storage is not None and disk.device == self._storage.device
        # The second margin stands for the database.
        stays = self._job.upload_size + MARGIN if holds_the_upload else 0
        return max(disk.size - MARGIN - stays, 0)

    def _never_fits(self, needed: str, place: str, disk: Disk) -> NeverFits:
        return NeverFits(
            f"For an upload of {self._job.upload_size} bytes, the job needs {needed} in {place}. "
            f"That disk has {disk.size} in all, of which a job can use {self._capacity(disk)}."
        )
