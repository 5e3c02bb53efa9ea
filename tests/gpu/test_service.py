"""A default job reaches the GPU inside the sandbox: through both runners, as root and not."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.service import processes
from tests.service.processes import UNONNX, eventually
from tests.service.test_faults import ROUTE, connect, outcome, submit

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu service")]


@pytest.fixture(params=["root", "a plain user"])
def start(request):
    """Starts commands of unonnx as that user, with one data folder."""
    is_root, how = os.geteuid() == 0, {}
    if request.param == "root" and not is_root:
        pytest.skip("the tests don't run as root")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        if request.param != "root" and is_root:
            shutil.chown(folder, "nobody")
            how["user"] = "nobody"
            as_nobody = ["sh", "-c", '"$0" -P -c "import unonnx.cli"', sys.executable]
            if subprocess.run(as_nobody, cwd=folder, **how).returncode:
                pytest.skip("only root can read this installation: run the tests as a user too")

        def start(*arguments, ready, **settings):
            env = processes.environment(sandbox="required", **settings) | {"HOME": folder}
            command = [*UNONNX, *arguments, f"--data={Path(folder, 'data')}"]
            return stack.enter_context(
                processes.running(command, ready, env=env, cwd=folder, **how)
            )

        yield start


def serve(start, **settings):
    server = start("serve", "--port=0", ready=r"listening on (http://[^\s\"]+)", **settings)
    server.url = server.ready[1]
    return connect(server)


def assert_a_default_job_runs_on(device, http):
    readiness = http.get("/readyz").json()
    assert readiness["gpus"] and not readiness["warnings"], readiness
    id = submit(http, options="{}")
    assert outcome(http, id)["verdict"] == "match"
    report = http.get(f"{ROUTE}/{id}/report").json()
    assert (report["device"], report["notes"]) == (device, [])


def test_the_embedded_runner(start, cuda_device):
    with serve(start) as http:
        eventually(lambda: http.get("/readyz").json().get("sandbox") == "complete")
        assert_a_default_job_runs_on(cuda_device, http)


def test_a_celery_worker_beside_one_for_the_cpu(start, cuda_device):
    port = processes.free_port()
    broker = {"broker_url": f"redis://127.0.0.1:{port}/0"}
    with processes.redis(port), serve(start, **broker) as http:
        on_cpu = start("worker", "--queue=cpu", ready=r"ready\.", device="cpu", **broker)
        start("worker", "--queue=gpu", ready=r"ready\.", **broker)
        assert_a_default_job_runs_on(cuda_device, http)
        assert "attempt 1 started" not in on_cpu.log()
