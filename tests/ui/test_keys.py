"""A server that needs a key."""

import re
import zipfile

import pytest
from playwright.sync_api import expect

from tests.service import models
from tests.ui.actions import (
    ONE_PROCESS,
    button,
    clipboard,
    convert,
    download,
    section,
    selected_lines,
)

pytestmark = ONE_PROCESS


@pytest.fixture(autouse=True)
def key_is_in_no_address(page, locked):
    page.may_fail_with.append("401")
    yield
    assert [url for url in (*page.requested, page.url) if locked.key in url] == []


def enter_key(page, key):
    page.get_by_label("API key", exact=True).fill(key)
    page.keyboard.press("Enter")


def test_a_key_is_asked_for_until_it_is_right(page, locked):
    page.goto(locked.result)
    button(page, "Not now").click()
    button(page, "Enter a key").click()
    enter_key(page, "wrong")
    expect(page.get_by_role("dialog")).to_contain_text("unknown or revoked")
    enter_key(page, locked.key)
    expect(section(page, "Source code")).to_contain_text("x_1 =")
    page.reload()
    expect(section(page, "Source code")).to_contain_text("x_1 =")
    assert locked.key not in page.evaluate("JSON.stringify(localStorage)")

    button(page, "Forget the API key").click()
    button(page, "Forget it").click()
    expect(page.get_by_label("API key", exact=True)).to_be_visible()


def test_a_remembered_key_downloads_in_another_tab(page, locked, long_bundle):
    page.goto(locked.url)
    page.get_by_label("Remember it on this device").check()
    enter_key(page, locked.key)
    page.locator(".drop-zone").wait_for()
    tab = page.context.new_page()
    tab.goto(locked.result)
    saved = download(tab, tab.get_by_role("link", name="Download the bundle"))
    assert saved.suggested_filename == "long-pytorch.zip" and locked.key not in saved.url
    with zipfile.ZipFile(saved.path()) as bundle:
        weights = bundle.read("weights.safetensors")
    assert weights == (long_bundle / "weights.safetensors").read_bytes()
    junit = download(tab, tab.get_by_role("link", name="JUnit XML"))
    assert "<testsuite" in junit.path().read_text()


def test_a_large_download_streams_to_the_chosen_file(page, locked, long_bundle):
    def enlarge(route):
        conversion = route.fetch().json()
        for file in conversion.get("files", []):
            file["size"] += 10**9
        route.fulfill(json=conversion)

    page.goto(locked.url)
    enter_key(page, locked.key)
    page.locator(".drop-zone").wait_for()
    page.route("**/v1/conversions/*", enlarge)
    # A test can't answer the system's dialog, so a file of the browser's own stands in.
    page.evaluate("""() => {
        window.showSaveFilePicker = async ({ suggestedName }) => {
            const folder = await navigator.storage.getDirectory();
            return (window.chosen = await folder.getFileHandle(suggestedName, { create: true }));
        };
    }""")
    page.goto(locked.result)
    expect(page.get_by_text("Too large to show")).to_be_visible()
    with page.expect_response("**/files/model.py"):
        page.get_by_role("link", name="Download model.py").click()
    expect(page.get_by_text("Downloading")).to_have_count(0)
    saved = page.evaluate("chosen.getFile().then(file => file.text())")
    assert saved == (long_bundle / "model.py").read_text()


def test_an_upload_and_its_live_progress_use_the_key(page, locked):
    page.goto(locked.url)
    enter_key(page, locked.key)
    convert(page, models.endless())
    expect(page.locator("[aria-current=step]")).to_have_text("Running the original model")
    button(page, "Delete").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.locator("tbody tr")).to_contain_text(["long.onnx"])
    expect(page.locator("tbody tr")).to_have_count(1)


def test_an_upload_over_the_limit_names_it(page, locked):
    page.may_fail_with.append("413")
    page.goto(locked.url)
    enter_key(page, locked.key)
    button(page, "Try a sample").click()
    expect(page.get_by_role("alert")).to_contain_text("UNONNX_MAX_UPLOAD_BYTES")


def test_a_shared_link_needs_no_key_until_it_is_revoked(page, locked, long_bundle):
    page.goto(f"{locked.result}?file=model.py&line=7")
    enter_key(page, locked.key)
    button(page, "Share").click()
    button(page, "Make a link").click()
    button(page.get_by_role("dialog"), "Copy link").click()
    address = clipboard(page)
    token = re.search("link_[^?]+", address)[0]

    # The key is kept for its own tab only.
    tab, requests = page.context.new_page(), []
    tab.on("request", lambda request: requests.append(request))
    tab.goto(address)
    expect(selected_lines(tab)).to_contain_text("# 7")
    expect(tab.locator("main")).not_to_contain_text(re.compile("Delete|Run again|Change valid"))
    tab.get_by_role("navigation", name="Files").get_by_text("report.json").click()
    expect(section(tab, "Source code")).to_contain_text("schema_version")
    saved = download(tab, tab.get_by_role("link", name="Download the bundle"))
    with zipfile.ZipFile(saved.path()) as bundle:
        assert bundle.read("model.py") == (long_bundle / "model.py").read_bytes()
    seen = [request.url + request.all_headers().get("referer", "") for request in requests]
    assert token not in " ".join([*seen, locked.log()])

    button(page, "Revoke").click()
    expect(page.get_by_role("list", name="Links")).to_have_count(0)
    tab.reload()
    expect(tab.get_by_text("This link doesn't work")).to_be_visible()
    expect(tab.get_by_role("dialog")).to_have_count(0)
