"""What can be shown of GPU workers without a GPU. `tests/gpu` has the rest."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import closing
from datetime import timedelta
from types import SimpleNamespace

import pytest

from tests.service.test_faults import submit
from unonnx.app.readiness import Checks
from unonnx.options import Options
from unonnx.processes.environment import job_environment
from unonnx.processes.gpus import Gpu
from unonnx.processes.lifetime import read_child_lines
from unonnx.sandbox import Sandbox, missing_protections
from unonnx.store import routing
from unonnx.store.records import QUEUES
from unonnx.store.workers import Worker
from unonnx.worker import gpus
from unonnx.worker.executor import Executor
from unonnx.worker.gpus import GpuPool
from unonnx.worker.stopping import Stopping

CPU = Worker("cpu", ["cpu", "burn"], [])
GPU = Worker("gpu", ["gpu"], [], gpus=["A100"])
BROKEN = Worker("broken", ["gpu"], [], gpu_faults=["Error 304."])

needs_the_sandbox = pytest.mark.skipif(
    bool(missing_protections()), reason=" ".join(missing_protections())
)


@pytest.fixture
def readiness(store):
    return lambda: asyncio.run(Checks(store, check_queue=lambda: None).run())


def takers(store):
    found = {queue for queue in QUEUES if store.backlog.next_in_turn(queue)}
    assert store.backlog.due() == dict.fromkeys(found, 1)
    return found


@pytest.mark.parametrize(
    ("workers", "queues"),
    [
        ([], {"cpu"}),
        ([CPU], {"cpu"}),
        ([GPU], {"gpu"}),
        ([CPU, GPU], {"gpu"}),
        ([BROKEN], {"gpu"}),
        ([CPU, BROKEN], {"cpu", "gpu"}),
    ],
)
def test_a_default_job_goes_to_a_gpu_if_one_is_up(http, store, workers, queues):
    for worker in workers:
        store.workers.announce(worker)
    submit(http, options="{}")
    assert takers(store) == queues


@pytest.mark.parametrize(
    ("form", "queue"),
    [
        ({"options": '{"device": "cpu"}'}, "cpu"),
        ({"options": '{"validate": false}'}, "cpu"),
        ({"options": "{}", "target": "burn"}, "burn"),
    ],
)
def test_other_jobs_leave_the_gpu_alone(http, store, form, queue):
    store.workers.announce(CPU)
    store.workers.announce(GPU)
    submit(http, **form)
    assert takers(store) == {queue}


def test_a_default_job_waits_for_no_gpu_that_is_busy_or_gone(http, store, monkeypatch):
    store.workers.announce(CPU)
    store.workers.announce(GPU)
    submit(http, options="{}")
    with monkeypatch.context() as patch:
        patch.setattr(routing, "GPU_FIRST_FOR", timedelta(0))
        assert takers(store) == {"cpu", "gpu"}
    store.workers.withdraw(GPU)
    assert takers(store) == {"cpu"}


def test_readyz_names_the_gpus_and_why_one_failed(http, store, readiness):
    store.workers.announce(GPU)
    store.workers.announce(BROKEN)
    submit(http, options="{}")
    assert readiness().gpus == ["A100"]
    assert readiness().warnings == ["A worker's GPU failed to start. Error 304."]


@pytest.mark.parametrize("expects_a_gpu", [True, False])
def test_a_gpu_worker_without_one_says_so(readiness, store, monkeypatch, expects_a_gpu):
    monkeypatch.setattr(gpus.gpus, "has_gpu_driver", lambda: False)
    executor = Executor(store, QUEUES, Stopping())
    executor.start(expects_a_gpu)
    warnings = readiness().warnings
    executor.stop()
    assert any("shows no GPU" in warning for warning in warnings) == expects_a_gpu


def test_jobs_are_spread_over_the_gpus(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    pool = GpuPool([Gpu(id=id, name="A100", memory_bytes=1) for id in "357"])

    def job(target="pytorch", **options):
        return pool.serving(SimpleNamespace(target=target, options=Options(**options)))

    def visible():
        return job_environment("scratch", None).get("CUDA_VISIBLE_DEVICES")

    def alone(**options):
        with job(**options):
            return visible()

    assert {alone() for _ in range(3)} == set("357")
    with job():
        first = visible()
        with job(target="burn", device="cuda"):
            assert {alone() for _ in range(3)} == set("357") - {first, visible()}
    assert (alone(device="cpu"), alone(target="burn")) == (None, None)


NAME_A_THREAD = """
import json, os, threading
def name_itself():
    try:
        with open(f"/proc/self/task/{threading.get_native_id()}/comm", "w") as name:
            name.write("cuda-EvtHandlr")
        answer["named"] = True
    except PermissionError:
        answer["named"] = False
answer = {"settings_are_read_only": bool(os.statvfs("/proc/sys").f_flag & os.ST_RDONLY)}
if os.fork() == 0:
    thread = threading.Thread(target=name_itself)
    thread.start()
    thread.join()
    print(json.dumps(answer), flush=True)
else:
    os.wait()
"""


def confined(sandbox, program):
    with sandbox.applied():
        lines = read_child_lines([sys.executable, "-c", program], b"", lambda: False, 180)
        with closing(lines):
            return json.loads(next(lines))


@needs_the_sandbox
@pytest.mark.parametrize("gpu", [True, False])
def test_only_a_gpu_job_can_name_the_threads_of_its_forks(tmp_path, gpu):
    before = os.statvfs("/proc/sys").f_flag
    answer = confined(Sandbox(tmp_path, 2**30, gpu=gpu), NAME_A_THREAD)
    assert answer["named"] == gpu
    if gpu and os.geteuid() == 0:
        assert answer["settings_are_read_only"]
    assert os.statvfs("/proc/sys").f_flag == before


@needs_the_sandbox
@pytest.mark.skipif(os.geteuid() != 0, reason="a plain user can't write the kernel's settings")
def test_a_root_that_cannot_shut_the_kernel_s_settings_gets_no_proc(tmp_path):
    command = Sandbox(tmp_path, 2**30, gpu=True).wrap([sys.executable, "-c", NAME_A_THREAD])
    without_mounts = ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"]
    answer = json.loads(subprocess.check_output([*without_mounts, *command]))
    assert answer["named"] == answer["settings_are_read_only"]


@needs_the_sandbox
def test_a_gpu_job_has_what_burn_s_cuda_build_looks_at(tmp_path, monkeypatch):
    toolkit, llvm = tmp_path / "toolkit", tmp_path / "share" / "tracel"
    files = [toolkit / "nvvm" / "libdevice.bc", llvm / "libLLVM.a"]
    for file in files:
        file.parent.mkdir(parents=True)
        file.write_text("content")
    watched = dict.fromkeys(["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"], str(toolkit))
    watched |= {"CUDARC_CUDA_VERSION": "13000", "CXX": "g++", "XDG_DATA_HOME": str(llvm.parent)}
    for name, value in watched.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "job").mkdir()
    program = (
        f"import json, os; read = [open(file).read() for file in {list(map(str, files))}]; "
        "print(json.dumps([read, dict(os.environ)]))"
    )
    read, variables = confined(Sandbox(tmp_path / "job", 2**30, gpu=True), program)
    assert read == ["content"] * 2
    assert watched.items() <= variables.items()
