"""Whatever a user or a model calls something stays text in headers, zip entries, logs and JSON."""

import json
import logging
import re
import tempfile
import zipfile
from pathlib import Path, PureWindowsPath

from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from tests.service.test_routes import MULTIPART, ROUTE, problem, submit
from unonnx.config.logs import JsonFormatter, TextFormatter
from unonnx.errors import Blocker
from unonnx.schemas import ProblemKind
from unonnx.worker.archive import pack

_AWKWARD = ["\r\n", "\0", '"', "\\", "/", "../", "%s", "%0A", "\x1b[2J", "<script>", "\u2028", ";"]
TEXT = st.lists(st.sampled_from(_AWKWARD) | st.text(max_size=5), max_size=6).map("".join)
# One server takes all the examples.
patiently = settings(
    deadline=None, max_examples=50, derandomize=True, suppress_health_check=list(HealthCheck)
)


@patiently
@given(name=TEXT)
def test_a_file_name_is_refused_or_kept_and_reaches_a_header_only_made_safe(http, finish, name):
    # As browsers send line breaks, which would otherwise end the part's header.
    name = f"marked{name}marked".replace("\r", "%0D").replace("\n", "%0A")
    quoted = name.replace("\\", "\\\\").replace('"', '\\"')
    head = f'--edge\r\nContent-Disposition: form-data; name="model"; filename="{quoted}"\r\n\r\n'
    response = http.post(ROUTE, content=f"{head}x\r\n--edge--\r\n".encode(), headers=MULTIPART)
    if response.status_code != 202:
        assert response.status_code in (400, 422) and problem(response, response.status_code)
        return
    conversion = response.json()
    assert conversion["name"] == name.replace("\\", "/").rpartition("/")[2]
    if conversion["status"] == "queued":
        finish(conversion["id"])
    download = http.get(f"{ROUTE}/{conversion['id']}/bundle.zip")
    safe = r"""attachment; filename="\w[\w.-]*"(; filename\*=UTF-8''[\w.%-]+)?"""
    assert re.fullmatch(safe, download.headers.pop("Content-Disposition"), re.ASCII)
    assert "marked" not in str([*response.headers.items(), *download.headers.items()])


@patiently
@given(text=TEXT)
def test_a_models_text_comes_back_from_the_api_unchanged(http, store, text):
    job = store.jobs.claim(submit(http).json()["id"])
    store.jobs.fail(job, ProblemKind.MODEL_REFUSED.problem(text, blockers=[Blocker(text, text)]))
    shown = http.get(f"{ROUTE}/{job.id}")
    assert shown.headers["content-type"] == "application/json"
    assert shown.json()["error"]["blockers"][0]["node"] == text
    [event] = http.get(f"{ROUTE}/{job.id}/events").content.strip().splitlines()
    assert json.loads(event.removeprefix(b"data:")) == shown.json()


@patiently
@given(name=TEXT)
def test_no_zip_entry_unpacks_outside_its_folder(name):
    name = name.replace("/", "\\").replace("\0", "")
    assume(name not in ("", ".", ".."))
    with tempfile.TemporaryDirectory() as folder:
        bundle, archive = Path(folder, "bundle"), Path(folder, "bundle.zip")
        bundle.mkdir()
        (bundle / name).touch(0o4777)
        try:
            pack(bundle, archive)
        except ValueError:
            assert "\\" in name or not name.isprintable()
            return
        with zipfile.ZipFile(archive) as packed:
            [entry] = packed.infolist()
    assert (entry.filename, entry.external_attr >> 16) == (name, 0o100644)
    assert ".." not in PureWindowsPath(entry.filename).parts


@patiently
@given(text=TEXT)
def test_text_cant_forge_a_log_record(text):
    fields = {"msg": "%s", "args": (text,), "levelname": "ERROR", "conversion_id": "c0ffee"}
    record = logging.makeLogRecord(fields | {"exc_info": (ValueError, ValueError(text), None)})
    [line] = JsonFormatter().format(record).splitlines()
    assert {"message": text, "conversion_id": "c0ffee"}.items() <= json.loads(line).items()
    first, *rest = TextFormatter().format(record).splitlines()
    assert "conversion c0ffee" in first and first.isprintable()
    assert all(line.startswith(" ") and line.isprintable() for line in rest)
