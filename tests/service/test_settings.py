"""Settings as people write them, and what the service does with a path prefix."""

from pathlib import Path

import pytest

from tests.service.test_access import bearer
from tests.service.test_routes import MODEL, ROUTE
from unonnx.config.networks import Networks
from unonnx.config.settings import Settings, load_settings
from unonnx.errors import UsageError
from unonnx.store.state import Store


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("max_upload_bytes", "8GB", 8 * 10**9),
        ("max_upload_bytes", "1.5 gib", 3 * 2**29),
        ("job_memory_bytes", "9007199254740", 9007199254740),
        ("job_timeout", "1h", 3600),
        ("job_timeout", "1D 2h30M", 95400),
        ("job_timeout", "0.5", 0.5),
        ("job_timeout", "1e3", 1000),
        ("drain_timeout", "1.5m", 90),
        ("drain_timeout", "pt45s", 45),
        ("drain_timeout", "00:01:10", 70),
        ("retention_days", "30", 30),
        ("retention_days", "7d", 7),
        ("retention_days", "12h", 0.5),
        ("data_dir", "~/x", Path.home() / "x"),
        ("sandbox", "Required", "required"),
        ("log_format", "JSON", "json"),
        ("webhook_networks", "PUBLIC", Networks.parse("public")),
        ("broker_url", "REDISS://:Word@host/0", "rediss://:Word@host/0"),
        ("root_path", "tools/Unonnx/", "/tools/Unonnx"),
        ("root_path", "/", ""),
    ],
)
@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_a_setting_is_read_as_people_write_it(monkeypatch, name, text, value, case):
    monkeypatch.setenv(case(f"unonnx_{name}"), text)
    assert getattr(load_settings(), name) == value


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("JOB_TIMEOUT", text) for text in ("h", "1 fortnight", "5ms", "-1h", "0s", "inf")),
        *(("MAX_UPLOAD_BYTES", text) for text in ("8 gigs", "-1GB", "0.1", "GB", "1,5GB")),
        ("DATA_DIR", "~nobody-has-this-name/x"),
        *(("ROOT_PATH", text) for text in ("https://host/x", "/a/../b", "/v1")),
    ],
)
def test_a_setting_that_makes_no_sense_is_named(monkeypatch, name, text):
    monkeypatch.setenv(f"UNONNX_{name}", text)
    with pytest.raises(UsageError, match=f"UNONNX_{name}"):
        load_settings()


def test_a_tilde_works_in_urls_too(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    Store.open(Settings(database_url="SQLite:///~/a/x.db", storage_url="file://~/b")).close()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


def test_jobs_share_only_the_default_memory_limit(monkeypatch):
    assert Settings().shared_by(4).job_memory_bytes == Settings().job_memory_bytes // 4
    monkeypatch.setenv("UNONNX_JOB_MEMORY_BYTES", "2GB")
    assert load_settings().shared_by(4).job_memory_bytes == 2 * 10**9


@pytest.mark.parametrize("told_by", ["setting", "header"])
@pytest.mark.parametrize("kept", ["", "/tools/unonnx"], ids=["stripped", "passed on"])
def test_the_service_works_below_a_path_prefix(api, store, told_by, kept):
    prefix = "/tools/unonnx"
    http = api(root_path=prefix if told_by == "setting" else "")
    http.follow_redirects = False
    http.headers.update(bearer(store.keys.create("proxy")))
    if told_by == "header":
        http.headers["X-Forwarded-Prefix"] = prefix
    response = http.post(f"{kept}{ROUTE}", files=[MODEL])
    assert response.headers["Location"] == f"{prefix}{ROUTE}/{response.json()['id']}"
    assert http.get(f"{kept}{ROUTE}/?limit=1").headers["Location"] == f"{prefix}{ROUTE}?limit=1"
    assert http.get(prefix).headers["Location"] == f"{prefix}/"
    assert http.get(f"{kept}/openapi.json").json()["servers"] == [{"url": prefix}]
    for page in ("/", "/docs", "/ui/icon.svg", "/ui/swagger/swagger-ui.css"):
        assert http.get(kept + page).status_code == 200
    assert http.put(kept + ROUTE).headers["Allow"] == "GET, POST"


def test_an_announced_prefix_cant_lead_to_another_site(http, store):
    headers = bearer(store.keys.create("proxy")) | {"X-Forwarded-Prefix": "//example.com"}
    assert http.post(ROUTE, files=[MODEL], headers=headers).headers["Location"].startswith(ROUTE)
