"""What a user does on the pages."""

import re

import httpx
import pytest

# One process runs all the browser's tests, so that they share its servers.
ONE_PROCESS = pytest.mark.xdist_group("ui")
_PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
ON_A_PHONE = pytest.mark.parametrize("page", [_PHONE], indirect=True, ids=["phone"])


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def section(page, name):
    return page.get_by_role("region", name=name, exact=True)


def choose(page, *paths):
    page.get_by_label("Drop a model here").set_input_files(paths)


def drop(page, *paths):
    """Files or folders, as the system's file manager drops them."""
    zone = page.locator(".drop-zone")
    zone.scroll_into_view_if_needed()
    box = zone.bounding_box()
    drag = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    devtools = page.context.new_cdp_session(page)
    for step in ("dragEnter", "dragOver", "drop"):
        where = {"x": box["x"] + 20, "y": box["y"] + 20}
        devtools.send("Input.dispatchDragEvent", {"type": step, "data": drag, **where})


def shown_conversion(page, site):
    page.wait_for_url(re.compile("#/conversions/"))
    return httpx.get(f"{site.url}/v1/conversions/{page.url.rpartition('/')[2]}").json()


def link(scope, name):
    return scope.get_by_role("link", name=name, exact=True)


def convert(page, model, name="model.onnx"):
    upload = {"name": name, "mimeType": "", "buffer": model.SerializeToString()}
    choose(page, upload)
    button(page, "Convert").click()


def selected_lines(page):
    return page.locator(".line.selected")


def clipboard(page):
    page.get_by_text("Copied").first.wait_for()
    return page.evaluate("navigator.clipboard.readText()")


def download(page, link):
    with page.expect_download() as started:
        link.click()
    return started.value
