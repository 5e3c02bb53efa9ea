"""One attempt at a job: fetch its files, convert them in the sandbox, store the bundle."""

import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from unonnx.config.logs import about
from unonnx.pipeline import run_pipeline, with_default_device
from unonnx.processes import cargo
from unonnx.processes.lifetime import Starter
from unonnx.report import Report
from unonnx.sandbox import Sandbox
from unonnx.store.blobs import bundle_key
from unonnx.store.records import Bundle, Job, Role
from unonnx.store.state import Store
from unonnx.worker import burn_cache
from unonnx.worker.archive import pack
from unonnx.worker.lease import Lease
from unonnx.worker.unzip import is_zip, unzip

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Attempt:
    store: Store
    job: Job
    folder: Path
    lease: Lease
    shutting_down: Callable[[], bool]
    starter: Starter | None

    def run(self) -> None:
        for earlier in range(1, self.job.attempt):
            self.store.blobs.delete(bundle_key(self.job.id, earlier))
        model, files = self._fetch_uploads()
        out = self.folder / "bundle"
        out.mkdir()
        sandbox = self._prepare_sandbox()
        with sandbox.applied() if sandbox else nullcontext():
            report = self._convert(model, files, out)
        self._deliver(out, report)

    def _should_stop(self) -> bool:
        return self.lease.lost or self.shutting_down()

    def _fetch_uploads(self) -> tuple[Path, dict[Role, list[Path]]]:
        """Lay the files out under their own names, which the API has checked."""
        files: dict[Role, list[Path]] = {"inputs": [], "functions": []}
        for number, file in enumerate(self.job.uploads):
            if file.role in files:
                path = self.folder / f"{file.role}-{number}" / file.name
                files[file.role].append(path)
            else:
                path = self.folder / "model" / file.name
            path.parent.mkdir(parents=True, exist_ok=True)
            self.store.blobs.download(file.key, path)
        return self.folder / "model" / self.job.conversion.name, files

    def _prepare_sandbox(self) -> Sandbox | None:
        settings, conversion = self.store.settings, self.job.conversion
        if settings.sandbox == "off":
            return None
        compiles = conversion.target == "burn" and conversion.options.run_validation
        readable = [cargo.target_dir()] if compiles else []
        device = with_default_device(conversion.options, conversion.target).device
        back_end = cargo.gpu_back_end(device) if compiles else None
        gpu = bool(back_end) if compiles else device != "cpu"
        sandbox = Sandbox(self.folder, settings.job_memory_bytes, readable, gpu)
        if compiles:
            # Flex too, which a job falls back to if the GPU doesn't work.
            for feature in burn_cache.unbuilt([None, back_end]):
                self.lease.enter_stage("dependencies")
                # The job goes on regardless: its source is worth having without the proof.
                if failure := burn_cache.build(feature, self._should_stop, settings.job_timeout):
                    about(_log, self.job.id).warning("can't build Burn: %s", failure)
            burn_cache.mirror(sandbox.cache_dir)
        return sandbox

    def _convert(self, model: Path, files: dict[Role, list[Path]], out: Path) -> Report:
        settings, conversion = self.store.settings, self.job.conversion
        deadline = time.monotonic() + settings.job_timeout
        if is_zip(model):
            self.lease.enter_stage("unpack")
            archive = model.rename(self.folder / "upload.zip")
            limit = settings.max_unpacked_bytes
            model = unzip(archive, model.parent, limit, self._should_stop, settings.job_timeout)
            archive.unlink()
        return run_pipeline(
            model,
            out,
            conversion.target,
            conversion.options,
            files["inputs"],
            functions=files["functions"],
            on_stage=self.lease.enter_stage,
            should_stop=self._should_stop,
            timeout=deadline - time.monotonic(),
            starter=self.starter,
        )

    def _deliver(self, out: Path, report: Report) -> None:
        self.lease.enter_stage("store")
        archive = self.folder.with_name("bundle.zip")
        files = pack(out, archive)
        key = bundle_key(self.job.id, self.job.attempt)
        bundle = Bundle(key=key, size=archive.stat().st_size, files=files)
        self.store.blobs.upload(key, archive)
        # Nothing leads to the blob until this write, so the bundle appears whole or not at all.
        if self.store.jobs.succeed(self.job, bundle, report.verdict, report.reason, report.timings):
            about(_log, self.job.id).info("succeeded with verdict %s", report.verdict)
        else:
            self.store.blobs.delete(key)
