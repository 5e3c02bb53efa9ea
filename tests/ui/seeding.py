"""Conversions put straight into a data folder, for results that no upload gives quickly."""

import shutil
import tempfile
import uuid
from pathlib import Path

from safetensors.numpy import load_file, save_file

import unonnx
from tests.ui.make_sample import SAMPLE
from unonnx.report import Report
from unonnx.store.blobs import bundle_key
from unonnx.store.records import NO_KEY, Bundle, Submission, UploadedFile
from unonnx.worker.archive import pack

FAULTY_MODULE = "encoder.layers.1.feed_forward.up"
LONG_LINES = 5000


def faulty_bundle(folder):
    """The sample's bundle, validated after one of its weights was scaled."""
    unonnx.generate(SAMPLE, folder)
    weights = load_file(folder / "weights.safetensors")
    weights[f"{FAULTY_MODULE}.weight"] *= 1.05
    save_file(weights, folder / "weights.safetensors")
    unonnx.validate(SAMPLE, folder)
    return folder


def long_bundle(folder):
    """Not validated, with a long source whose lines say their own numbers."""
    unonnx.generate(SAMPLE, folder)
    line = "x_{0} = self.layer_{0}(x).reshape(batch, sequence, 12, 32).transpose(1, 2)  # {0}\n"
    (folder / "model.py").write_text("".join(map(line.format, range(1, LONG_LINES + 1))))
    return folder


def with_report(bundle, folder, without=(), **changes):
    """A copy of a bundle, whose report says something else."""
    shutil.copytree(bundle, folder, ignore=shutil.ignore_patterns(*without))
    Report.model_validate(Report.read(folder).model_dump() | changes).write(folder)
    return folder


def _queue(store, name, owner, target):
    id = uuid.uuid4().hex
    model = UploadedFile(role="model", name=name, key="unused", size=0, sha256=id)
    store.loose.hold(id)
    store.jobs.create(id, Submission(target=target, uploads=[model]), owner)
    return id


def add_building(store, name, steps):
    id = _queue(store, name, NO_KEY, "burn")
    store.jobs.heartbeat(store.jobs.claim(id), "dependencies", steps)
    return id


def add_canceled(store, name):
    id = _queue(store, name, NO_KEY, "pytorch")
    store.jobs.cancel(id)
    return id


def add_succeeded(store, name, folder, owner=NO_KEY):
    report = Report.read(folder)
    job = store.jobs.claim(_queue(store, name, owner, report.target))
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch) / "bundle.zip"
        files = pack(folder, archive)
        key = bundle_key(job.id, job.attempt)
        bundle = Bundle(key=key, size=archive.stat().st_size, files=files)
        store.blobs.upload(key, archive)
    assert store.jobs.succeed(job, bundle, report.verdict, report.reason, None, report.method)
    return job.id
