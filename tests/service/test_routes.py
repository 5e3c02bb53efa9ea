"""The API's own behaviour. No job runs here, so any bytes will do for a model."""

import hashlib
import random

import pytest

ROUTE = "/v1/conversions"
MODEL = ("model", ("m.onnx", b"model"))
MULTIPART = {"Content-Type": "multipart/form-data; boundary=edge"}


def field(name, value):
    return (name, (None, value))


def part(name, filename, content):
    head = f'--edge\r\nContent-Disposition: form-data; name="{name}"; filename="{filename}"\r\n\r\n'
    return head.encode() + content + b"\r\n"


def submit(http, *parts, **headers):
    return http.post(ROUTE, files=list(parts or [MODEL]), headers=headers)


def problem(response, status):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    document = response.json()
    assert document["status"] == status and document["title"] and document["type"]
    return document["detail"]


def test_a_submission_is_queued_at_its_location(http):
    options = '{"validate": false, "dims": {"batch": 2}}'
    response = submit(http, MODEL, field("target", "burn"), field("options", options))
    assert response.status_code == 202
    conversion = http.get(response.headers["Location"]).json()
    assert conversion == response.json()
    chosen = {"validate": False, "simplify": True, "dims": {"batch": 2}}
    assert chosen.items() <= conversion["options"].items()
    expected = {"status": "queued", "target": "burn", "verdict": None, "error": None, "files": []}
    assert expected.items() <= conversion.items()


def test_files_are_stored_byte_for_byte(http, store, tmp_path):
    large = random.Random(0).randbytes(11 * 2**20) + b"\r\n--"
    files = [
        ("model", ("/home/me/模型 #1.onnx", large)),
        ("data", ("./weights/50%.bin", b"")),
        ("inputs", ("a.npz", b"first")),
        ("inputs", ("a.npz", b"second")),
    ]
    uploads = store.jobs.get(submit(http, *files).json()["id"]).uploads
    assert [file.name for file in uploads] == ["模型 #1.onnx", "weights/50%.bin", "a.npz", "a.npz"]
    for number, (file, (_, (_, content))) in enumerate(zip(uploads, files, strict=True)):
        store.blobs.download(file.key, tmp_path / str(number))
        assert (tmp_path / str(number)).read_bytes() == content
        assert file.sha256 == hashlib.sha256(content).hexdigest()


def test_a_blank_file_input_of_a_browser_is_ignored(http, store):
    body = part("inputs", "", b"") + part("model", "m.onnx", b"model") + b"--edge--\r\n"
    id = http.post(ROUTE, content=body, headers=MULTIPART).json()["id"]
    assert [file.role for file in store.jobs.get(id).uploads] == ["model"]


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ([field("target", "burn")], "'model' is missing"),
        ([field("model", "m.onnx")], "-F model=@FILE"),
        ([MODEL, MODEL], "sent twice"),
        ([MODEL, field("traget", "burn")], "Unknown field 'traget'"),
        ([MODEL, field("target", "jax")], "Choose pytorch or burn"),
        ([MODEL, field("options", "{")], "options: Invalid JSON"),
        ([MODEL, field("options", '{"valdate": false}')], "options.valdate"),
        ([MODEL, field("options", '{"dims": {"n": -1}}')], "options.dims.n"),
        ([MODEL, field("options", " " * 10**5)], "is over"),
        ([MODEL, field("options", b"\xff")], "not UTF-8"),
        ([("model", ("..", b""))], "must name a file"),
        ([MODEL, ("data", ("../w.bin", b""))], "must name a file"),
        ([MODEL, ("data", ("/w.bin", b""))], "must name a file"),
        ([MODEL, ("data", ("..\\w.bin", b""))], "backslash"),
        ([MODEL, ("data", ("w" * 256, b""))], "too long"),
        ([MODEL, ("data", ("m.onnx", b""))], "more than one file"),
        ([MODEL, ("data", ("w", b"")), ("data", ("w/0", b""))], "more than one file"),
    ],
)
def test_a_bad_form_names_its_fault_and_leaves_nothing(http, stored_files, parts, cause):
    assert cause in problem(submit(http, *parts), 422)
    assert http.get(ROUTE).json() == {"items": [], "next": None}
    assert stored_files() == []


def test_a_body_that_is_no_whole_form_is_refused(http, stored_files):
    assert "multipart/form-data" in problem(http.post(ROUTE, content=b"model"), 415)
    assert "malformed" in problem(http.post(ROUTE, content=b"--edge\r\n\0", headers=MULTIPART), 400)
    cut = part("model", "m.onnx", b"model") + part("data", "w.bin", b"half of it")
    assert "cut short" in problem(http.post(ROUTE, content=cut, headers=MULTIPART), 400)
    assert stored_files() == []


@pytest.mark.parametrize("chunked", [False, True])
def test_an_upload_over_the_limit_is_refused(http, stored_files, chunked):
    body = part("model", "m.onnx", bytes(2**24)) + b"--edge--\r\n"
    response = http.post(ROUTE, content=iter([body]) if chunked else body, headers=MULTIPART)
    assert "UNONNX_MAX_UPLOAD_BYTES" in problem(response, 413)
    assert stored_files() == []


def test_an_idempotency_key_stands_for_one_request(http, stored_files):
    key = {"Idempotency-Key": "build 7"}
    first, again = submit(http, **key), submit(http, **key)
    assert (again.status_code, again.json()) == (202, first.json())
    assert again.headers["Location"] == first.headers["Location"]
    assert "other files" in problem(submit(http, ("model", ("m.onnx", b"other")), **key), 422)
    assert len(stored_files()) == 1
    assert submit(http).json()["id"] != first.json()["id"]
    assert "idempotency-key" in problem(submit(http, **{"Idempotency-Key": "k" * 256}), 422)


@pytest.mark.parametrize(
    ("prefer", "applied"),
    [("wait=1", "wait=1"), ("respond-async, Wait = 0", "wait=0"), ("wait=soon", None)],
)
def test_a_wait_that_runs_out_returns_the_conversion(http, prefer, applied):
    response = submit(http, Prefer=prefer)
    assert (response.status_code, response.json()["status"]) == (202, "queued")
    assert response.headers.get("Preference-Applied") == applied


def test_pages_hold_still_while_conversions_come_and_go(http):
    ids = [submit(http).json()["id"] for _ in range(4)][::-1]
    first = http.get(ROUTE, params={"limit": 2}).json()
    submit(http)
    http.delete(f"{ROUTE}/{ids[1]}")
    second = http.get(ROUTE, params={"limit": 2, "cursor": first["next"]}).json()
    assert [item["id"] for item in first["items"] + second["items"]] == ids
    assert second["next"] is None


def test_cancel(http, store):
    id, failed = submit(http).json()["id"], submit(http).json()["id"]
    for _ in range(2):
        assert http.post(f"{ROUTE}/{id}/cancel").json()["status"] == "canceled"
    assert [item["id"] for item in http.get(f"{ROUTE}?status=canceled").json()["items"]] == [id]

    while job := store.jobs.claim(failed):
        store.jobs.record_crash(job)
    assert "has failed" in problem(http.post(f"{ROUTE}/{failed}/cancel"), 409)


def test_delete_removes_the_files_too(http, stored_files):
    location = submit(http).headers["Location"]
    assert http.delete(location).status_code == 204
    assert stored_files() == []
    assert "no conversion" in problem(http.delete(location), 404)


@pytest.mark.parametrize("route", ["report", "bundle.zip", "files/model.py"])
def test_there_is_nothing_to_download_before_success(http, route):
    assert "'queued'" in problem(http.get(f"{submit(http).headers['Location']}/{route}"), 409)


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/nowhere", 404),
        ("PUT", ROUTE, 405),
        ("GET", f"{ROUTE}/%00", 404),
        ("GET", f"{ROUTE}/{'0' * 32}/events", 404),
        ("GET", f"{ROUTE}?limit=0", 422),
        ("GET", f"{ROUTE}?cursor=nonsense", 422),
    ],
)
def test_every_error_is_a_problem_document(http, method, path, status):
    assert problem(http.request(method, path), status)


def test_an_internal_error_stays_in_the_log(http, store, monkeypatch):
    monkeypatch.setattr(store.jobs, "newest", lambda *_: {}["secret"])
    assert "secret" not in problem(http.get(ROUTE), 500)


def test_readiness_follows_the_runner(http):
    assert http.get("/healthz").status_code == 200
    assert "queue" in problem(http.get("/readyz"), 503)
    with http:
        assert http.get("/readyz").status_code == 200


def test_openapi_describes_the_form_and_the_problems(http):
    document = http.get("/openapi.json").json()
    create = document["paths"][ROUTE]["post"]
    assert create["requestBody"]["content"]["multipart/form-data"]["schema"]["required"] == [
        "model"
    ]
    assert set(create["responses"]) == {"202", "4XX", "5XX"}
    assert "blockers" in document["components"]["schemas"]["Problem"]["properties"]


def test_a_target_in_any_case_and_options_saved_with_a_bom(http):
    options = field("options", '{"simplify": false}\r\n'.encode("utf-8-sig"))
    conversion = submit(http, MODEL, field("target", "Burn"), options).json()
    assert (conversion["target"], conversion["options"]["simplify"]) == ("burn", False)


def test_the_list_is_filtered_by_verdict_and_name(http, finish):
    for name, verdict in {"Net_1.onnx": "match", "net-1.onnx": "mismatch", "50%": "match"}.items():
        finish(submit(http, ("model", (name, name.encode()))).json()["id"], verdict=verdict)

    def listed(**query):
        return [item["name"] for item in http.get(ROUTE, params=query).json()["items"]]

    assert listed(verdict="match") == ["50%", "Net_1.onnx"]
    assert listed(name="NET") == ["net-1.onnx", "Net_1.onnx"]
    assert (listed(name="net_"), listed(name="%")) == (["Net_1.onnx"], ["50%"])
    assert listed(name="net", verdict="mismatch") == ["net-1.onnx"]
    assert all(problem(http.get(f"{ROUTE}?{query}"), 422) for query in ("verdict=ok", "name=%00"))


@pytest.mark.parametrize(
    ("name", "disposition"),
    [
        ("resnet-v1.5.tar.gz", 'filename="resnet-v1.5-pytorch.zip"'),
        ("-rf $(a); b%22.ONNX", 'filename="rf_a_b_22-pytorch.zip"'),
        (".onnx", 'filename="model-pytorch.zip"'),
        ("é.onnx", "filename=\"_-pytorch.zip\"; filename*=UTF-8''%C3%A9-pytorch.zip"),
    ],
)
def test_a_bundle_is_named_after_its_model(http, finish, name, disposition):
    id = finish(submit(http, ("model", (name, b"model"))).json()["id"])
    headers = http.get(f"{ROUTE}/{id}/bundle.zip").headers
    assert headers["Content-Disposition"] == f"attachment; {disposition}"
