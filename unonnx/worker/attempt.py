"""One attempt at a job: fetch its files, convert them in the sandbox, store the bundle."""

import logging
import shutil
import time
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from unonnx.config.logs import about
from unonnx.pipeline import Crashed, HostFailed, run_pipeline, run_update, with_default_device
from unonnx.processes import cargo
from unonnx.processes.gpus import has_gpu_driver
from unonnx.processes.lifetime import Starter
from unonnx.report import HostFault, Report
from unonnx.sandbox import Sandbox
from unonnx.schemas import Role
from unonnx.sources.folders import examples_beside
from unonnx.sources.packings import is_packed
from unonnx.store.blobs import StorageError, StorageFull, bundle_key
from unonnx.store.jobs import MAX_CRASHES
from unonnx.store.records import Bundle, Job
from unonnx.store.state import Store
from unonnx.worker import burn_cache, scratch
from unonnx.worker.archive import pack
from unonnx.worker.gpus import wants_cuda
from unonnx.worker.lease import Lease
from unonnx.worker.room import MustWait, Room
from unonnx.worker.unpacking import unpack_upload
from unonnx.worker.updating import new_name, unpack_bundle

_log = logging.getLogger(__name__)

# How long a finished bundle is kept for a storage that is away, before the job starts over.
_DELIVERY_SECONDS = 300
_DELIVERY_PAUSE_SECONDS = 1


@dataclass(frozen=True)
class Attempt:
    store: Store
    job: Job
    folder: Path
    lease: Lease
    room: Room
    starter: Starter | None

    def run(self) -> None:
        if self.job.attempt > 1:
            self.store.blobs.delete_bundles_before(self.job.id, self.job.attempt)
        # No bundle could be stored, so making one would be in vain.
        if (disk := self.store.blobs.disk()) and not disk.has_room():
            raise self.room.storage_ran_out(0)
        model, files = self._fetch_uploads()
        out = self.folder / "bundle"
        out.mkdir()
        sandbox = self._prepare_sandbox()
        try:
            with sandbox.applied() if sandbox else nullcontext():
                report = self._convert(model, files, out)
        except Crashed:
            scratch.blame_if_full()
            raise
        if report.verdict != "match" and report.options.run_validation:
            scratch.blame_if_full()
        if report.host_fault and self._deserves_another_try(report.host_fault):
            raise HostFailed(report.host_fault)
        if (cleaned := scratch.without_paths(report)) is not report:
            cleaned.write(out)
        self._deliver(out, cleaned)

    def _deserves_another_try(self, fault: HostFault) -> bool:
        """Otherwise the source is delivered without its proof, and with the cause."""
        if fault.cause == "out_of_memory":  # The limit will be the same.
            return False
        is_the_last = self.job.crashes + 1 >= MAX_CRASHES
        return fault.cause == "disk_full" or not is_the_last or self.lease.is_draining

    def _fetch_uploads(self) -> tuple[Path, dict[Role, list[Path]]]:
        """Lay the files out under their own names, which the API has checked."""
        files: dict[Role, list[Path]] = {"inputs": [], "functions": [], "weights": [], "bundle": []}
        for number, file in enumerate(self.job.uploads):
            if file.role in files:
                path = self.folder / f"{file.role}-{number}" / file.name
                files[file.role].append(path)
            else:
                path = self.folder / "model" / file.name
            path.parent.mkdir(parents=True, exist_ok=True)
            self.store.blobs.download(file.key, path)
        files["bundle"] = list(map(unpack_bundle, files["bundle"]))
        return self.folder / "model" / self.job.model.name, files

    def _prepare_sandbox(self) -> Sandbox | None:
        settings, conversion = self.store.settings, self.job.conversion
        if settings.sandbox == "off":
            return None
        compiles = conversion.target == "burn" and conversion.options.run_validation
        readable = [cargo.target_dir()] if compiles else []
        device = with_default_device(conversion.options, conversion.target).device
        back_end = cargo.gpu_back_end(device) if compiles else None
        gpu = bool(back_end) if compiles else has_gpu_driver() and wants_cuda(conversion)
        sandbox = Sandbox(self.folder, settings.job_memory_bytes, readable, gpu)
        if compiles:
            # Flex too, which a job falls back to if the GPU doesn't work.
            for feature in burn_cache.unbuilt([None, back_end]):
                self.lease.enter_stage("dependencies")
                self._build_burn(feature)
            burn_cache.mirror(sandbox.cache_dir)
        return sandbox

    def _build_burn(self, feature: str | None) -> None:
        try:
            timeout = self.store.settings.job_timeout
            failure = burn_cache.build(feature, self.lease.should_stop, timeout)
        except HostFailed as error:
            if error.fault.cause == "disk_full":
                raise MustWait(
                    "room in the worker's UNONNX_CACHE_DIR, whose disk is full"
                ) from error
            raise
        # The job goes on regardless: its source is worth having without the proof.
        if failure:
            about(_log, self.job.id).warning("can't build Burn: %s", failure)

    def _convert(self, model: Path, files: dict[Role, list[Path]], out: Path) -> Report:
        settings, conversion = self.store.settings, self.job.conversion
        deadline = time.monotonic() + settings.job_timeout
        if is_packed(model):
            self.lease.enter_stage("unpack")
            (self.folder / "packed").mkdir()
            archive = model.rename(self.folder / "packed" / model.name)
            model = unpack_upload(
                archive,
                model.parent,
                settings.max_unpacked_bytes,
                self.lease.should_stop,
                settings.job_timeout,
                on_size=lambda size: self.room.require_scratch(self.job.upload_size + size),
            )
            archive.unlink()
        if conversion.kind == "update":
            return run_update(
                model,
                files["bundle"][0],
                files["weights"][0],
                out / new_name(self.job, model),
                conversion.options,
                files["inputs"],
                functions=files["functions"],
                on_stage=self.lease.enter_stage,
                should_stop=self.lease.should_stop,
                timeout=deadline - time.monotonic(),
                starter=self.starter,
            )
        return run_pipeline(
            model,
            out,
            conversion.target,
            conversion.options,
            files["inputs"],
            functions=files["functions"],
            examples=examples_beside(model),
            data=[file.name for file in self.job.uploads if file.role == "data"],
            on_stage=self.lease.enter_stage,
            should_stop=self.lease.should_stop,
            timeout=deadline - time.monotonic(),
            starter=self.starter,
        )

    def _deliver(self, out: Path, report: Report) -> None:
        self.lease.enter_stage("store")
        archive = self.folder.with_name("bundle.zip")
        # Each copy of the weights goes before the next is made, so there are never three.
        shutil.rmtree(self.folder / "model", ignore_errors=True)
        files = pack(out, archive)
        shutil.rmtree(self.folder, ignore_errors=True)
        key = bundle_key(self.job.id, self.job.attempt)
        bundle = Bundle(key=key, size=archive.stat().st_size, files=files)
        self._upload(bundle, archive)
        # Nothing leads to the blob until this write, so the bundle appears whole or not at all.
        if self.lease.insist(lambda: self._record(bundle, report)):
            about(_log, self.job.id).info("succeeded with verdict %s", report.verdict)
        else:
            self.store.blobs.delete(key)

    def _upload(self, bundle: Bundle, archive: Path) -> None:
        deadline = time.monotonic() + _DELIVERY_SECONDS
        while True:
            try:
                return self.store.blobs.upload(bundle.key, archive)
            except StorageFull as error:
                raise self.room.storage_ran_out(bundle.size) from error
            except StorageError as error:
                if self.lease.should_stop() or time.monotonic() > deadline:
                    raise
                about(_log, self.job.id).warning("can't store its bundle yet: %s", error)
            time.sleep(_DELIVERY_PAUSE_SECONDS)

    def _record(self, bundle: Bundle, report: Report) -> bool:
        jobs = self.store.jobs
        if jobs.succeed(
            self.job, bundle, report.verdict, report.reason, report.timings, report.method
        ):
            return True
        # An earlier try may have been committed without word of it coming back.
        now = jobs.get(self.job.id)
        return now is not None and now.bundle == bundle
