"""Schemathesis holds a real server to its own OpenAPI document."""

import subprocess
import sys

from tests.service import processes
from tests.service.test_faults import connect, outcome, submit

# A schema can't say that files need distinct names, or that an Idempotency-Key binds a request.
# The example of `Prefer` would have each answer wait for its job.
_CONFIG = """
[parameters]
"header.prefer" = "wait=0"

[[operations]]
include-name-regex = "^POST /v1/conversions($|/.*/(rerun|update)$)"
checks.positive_data_acceptance.expected-statuses = ["202", "404", "409", "422"]

[[operations]]
include-path-regex = "/(report|files/.*|bundle.zip|events)$"
parameters = {{ "path.id" = "{id}" }}
"""


def test_schemathesis_finds_no_fault(store, tmp_path):
    key = f"Bearer {store.keys.create('fuzz')}"
    roomy = {"requests_per_minute": 10**6, "max_queued_per_key": 10**6, "drain_timeout": 0}
    # A URL that the fuzzer makes up must never be called.
    with processes.serve(store.settings.data_dir, webhook_networks="none", **roomy) as server:
        with connect(server, headers={"Authorization": key}) as http:
            id = submit(http)
            assert outcome(http, id)["status"] == "succeeded"
        (tmp_path / "schemathesis.toml").write_text(_CONFIG.format(id=id))
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        command += [f"--header=Authorization: {key}", "--checks=all", "--max-examples=15"]
        command += ["--phases=examples,coverage,fuzzing", "--generation-deterministic"]
        command += ["--suppress-health-check=all", f"--request-timeout={processes.PATIENCE}"]
        # Deleting comes last, since the other routes need the finished conversion.
        for methods in ("--exclude-method=DELETE", "--include-method=DELETE"):
            done = subprocess.run([*command, methods], cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
