"""From the form to an outcome."""

import hashlib
import json
import re

import httpx
import numpy as np
import onnx
from playwright.sync_api import expect

from tests.service import models
from tests.ui import seeding
from tests.ui.actions import (
    ONE_PROCESS,
    button,
    choose,
    convert,
    link,
    section,
    selected_lines,
    shown_conversion,
)
from tests.ui.make_sample import SAMPLE, sample

pytestmark = ONE_PROCESS

MARKUP = "<img src=x onerror=alert(1)>"
FROBNICATE = """
    <ir_version: 9, opset_import: ["": 17]>
    definitions () => () {}
    <domain: "com.example", opset_import: ["": 17]>
    Frobnicate (x) => (y) { y = Relu(x) }
"""


def test_the_sample_is_what_its_script_makes():
    assert onnx.load(SAMPLE) == sample()


def test_the_sample_takes_one_click_whatever_the_options_say(page, site, match):
    page.goto(site.url)
    page.get_by_text("Options").click()
    page.locator("#option-strip_prefix").fill("of.another.model")
    page.locator("#option-rtol").fill("-1")
    page.get_by_text("Options").click()
    button(page, "Try a sample").click()
    expect(section(page, "Outcome")).to_contain_text("The PyTorch code matches the original")
    expect(page).to_have_title(f"Match: {SAMPLE.name} · unonnx")


def test_external_data_and_inputs_with_markup_in_their_names(page, site, tmp_path):
    model = models.dense()
    model.graph.node[1].name = model.graph.node[1].output[0] = model.graph.output[0].name = MARKUP
    (tmp_path / "weights").mkdir()
    external = {"save_as_external_data": True, "location": "weights/w.bin", "size_threshold": 0}
    onnx.save(model, tmp_path / f"{MARKUP}.onnx", **external)
    np.savez(tmp_path / f"{MARKUP}.npz", x=np.ones((5, 4), np.float32))

    page.goto(site.url)
    choose(page, *tmp_path.glob("*.*"), tmp_path / "weights" / "w.bin")
    page.get_by_text("Options").click()
    page.locator("#option-layers").check()
    button(page, "Convert").click()

    expect(section(page, "Outcome")).to_contain_text("matches")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{MARKUP}.onnx")
    expect(section(page, "Outputs").get_by_role("cell").first).to_have_text(MARKUP)
    expect(section(page, "Outputs")).to_contain_text("x float32[5, 4]")
    used = section(page, "Files used").locator("tbody tr")
    expect(used).to_have_count(3)
    digest = hashlib.sha256((tmp_path / "weights" / "w.bin").read_bytes()).hexdigest()
    expect(used.filter(has_text="weights/w.bin")).to_contain_text(f"External data48 B{digest}")
    expect(section(page, "Error histogram")).to_contain_text(MARKUP)
    expect(section(page, "How to run it")).to_contain_text("onerror")
    expect(page.locator("main img")).to_have_count(0)


def test_a_refusal_lists_every_blocker_and_keeps_the_form(page, site, tmp_path):
    model = models.unsupported()
    model.graph.node[0].name = MARKUP
    page.goto(site.url)
    convert(page, model)
    expect(section(page, "Outcome")).to_contain_text("The model can't be converted")
    rows = section(page, "Blockers").locator("tbody tr")
    expect(rows).to_contain_text(["Frobnicate", "Twiddle"])
    expect(rows.first).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)
    expect(rows.first).to_contain_text("“Custom operators”")
    expect(page.locator("main")).not_to_contain_text("--")

    page.reload()
    link(page, "Allow custom operators").click()
    expect(page.locator("#option-allow_custom_ops")).to_be_focused()
    page.keyboard.press("Space")
    (tmp_path / "frobnicate.onnxtxt").write_text(FROBNICATE)
    page.locator(".extras").get_by_label("Custom operators").set_input_files(*tmp_path.iterdir())
    button(page, "Convert").click()
    left_to_write = section(page, "Functions for you to write").get_by_role("link")
    expect(left_to_write).to_have_count(1)
    left_to_write.click()
    expect(selected_lines(page)).to_contain_text("def custom_twiddle")


def test_stages_are_live_and_cancel_stops_them(page, site):
    page.goto(site.url)
    convert(page, models.endless())
    present = page.locator("[aria-current=step]")
    expect(present).to_have_text("Running the original model")
    expect(page.locator(".stages .done").last).to_have_text("Generating source and weights")

    page.may_fail_with.append("ERR_FAILED")
    page.route("**/events", lambda route: route.abort(), times=1)
    page.reload()
    expect(page.get_by_text("The connection to the server is lost")).to_be_visible()
    expect(present).to_have_text("Running the original model")
    button(page, "Cancel").click()
    expect(section(page, "Outcome")).to_contain_text("canceled")


def test_a_build_shows_how_far_it_has_come(page, idle):
    id = seeding.add_building(idle.store, "slow.onnx", (30, 240))
    page.goto(f"{idle.url}/#/conversions/{id}")
    expect(page.get_by_role("progressbar", name="30 of 240 steps")).to_be_visible()
    button(page, "Cancel").click()
    expect(section(page, "Outcome")).to_contain_text("canceled")


def test_options_reach_the_server_and_come_back(page, idle):
    page.goto(idle.url)
    page.get_by_text("Options").click()
    page.locator("#option-rtol").fill("1e-5")
    page.locator("#option-simplify").uncheck()
    page.locator("#option-device").select_option("cpu")
    button(page.locator("#option-dims"), "Add").click()
    page.get_by_label("Name", exact=True).fill("batch")
    page.get_by_label("Value", exact=True).fill("3")
    shapes = page.locator("#option-shape")
    button(shapes, "Add").click()
    shapes.get_by_label("Name").fill("x")
    shapes.get_by_label("Value").fill("[batch, ?, 4]")
    expect(page.get_by_text("5 changed")).to_be_visible()
    convert(page, models.unsupported())
    chosen = {"rtol": 1e-5, "simplify": False, "device": "cpu", "dims": {"batch": 3}}
    chosen["shape"] = {"x": ["batch", None, 4]}
    first = shown_conversion(page, idle)
    assert first["options"].items() >= chosen.items()

    page.reload()
    link(page, "Run again").click()
    expect(page.get_by_text("5 changed")).to_be_visible()
    expect(page.get_by_role("list", name="Chosen files")).to_contain_text("On the server already")
    page.get_by_role("radio", name="Burn").check()
    page.get_by_text("Options").click()
    page.locator("#option-kernels").select_option("off")
    button(page, "Convert").click()
    second = shown_conversion(page, idle)
    assert (second["target"], second["options"]) == ("burn", first["options"] | {"kernels": False})
    assert second["id"] != first["id"] and second["uploads"] == first["uploads"]


def test_the_form_follows_the_published_schema(page, site):
    description = httpx.get(f"{site.url}/openapi.json").json()
    options = description["components"]["schemas"]["Options"]["properties"]
    options["flavour"] = {"title": "Flavour", "enum": ["sweet", "sour"], "x-target": "burn"}
    page.route("**/openapi.json", lambda route: route.fulfill(body=json.dumps(description)))
    page.goto(site.url)
    page.get_by_text("Options").click()
    flavour = page.get_by_label("Flavour")
    expect(flavour).to_be_hidden()

    page.get_by_role("radio", name="Burn").check()
    expect(page.locator(".options .label:visible")).to_have_count(len(options))
    flavour.select_option("sour")
    page.may_fail_with.append("422")
    convert(page, models.unsupported())
    expect(page.get_by_role("alert")).to_contain_text("options.flavour")

    page.get_by_role("radio", name="PyTorch").check()
    button(page, "Convert").click()
    assert shown_conversion(page, site)["target"] == "pytorch"


def test_an_upload_shows_its_progress_and_can_be_canceled(page, site, tmp_path):
    (tmp_path / "large.onnx").write_bytes(bytes(20_000_000))
    page.goto(site.url)
    choose(page, tmp_path / "large.onnx")
    devtools = page.context.new_cdp_session(page)
    slow = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 100_000}
    devtools.send("Network.enable")
    devtools.send("Network.emulateNetworkConditions", slow)
    button(page, "Convert").click()
    expect(page.get_by_text(re.compile("Uploading: .+ of 20 MB"))).to_be_visible()
    button(page, "Cancel the upload").click()
    expect(page.get_by_text("Upload canceled.")).to_be_visible()
    expect(button(page, "Convert")).to_be_focused()
    assert "large.onnx" not in httpx.get(f"{site.url}/v1/conversions").text


def test_canceling_while_the_upload_is_stored_leaves_no_conversion(page, idle):
    page.goto(idle.url)
    choose(page, {"name": "late.onnx", "mimeType": "", "buffer": b"model"})
    # The server can't record it while the database is locked.
    with idle.store.engine.begin() as lock:
        lock.exec_driver_sql("UPDATE alembic_version SET version_num = version_num")
        button(page, "Convert").click()
        expect(page.get_by_text("Storing…")).to_be_visible()
        button(page, "Cancel the upload").click()
        expect(page.get_by_text("Canceling…")).to_be_visible()
    expect(page.get_by_text("Upload canceled.")).to_be_visible()
    assert idle.store.jobs.newest(1, name="late.onnx") == []
