"""What a user does on the pages."""

import pytest

# One process runs all the browser's tests, so that they share its servers.
ONE_PROCESS = pytest.mark.xdist_group("ui")


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def section(page, name):
    return page.get_by_role("region", name=name, exact=True)


def choose(page, *paths):
    page.get_by_label("Drop a model here").set_input_files(paths)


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
