"""Every outcome says what to do, and leads there."""

import re
from typing import get_args

import httpx
from playwright.sync_api import expect

from tests.ui import seeding
from tests.ui.actions import ON_A_PHONE, ONE_PROCESS, link, section
from unonnx.report import Action

pytestmark = ONE_PROCESS


def seed(idle, bundle, folder, **report):
    changed = seeding.with_report(bundle, folder, options={}, **report)
    return seeding.add_succeeded(idle.store, f"{folder.name}.onnx", changed)


def test_each_next_step_has_buttons_that_lead_to_a_control(page, idle, long_bundle, tmp_path):
    addresses = {}
    for action in get_args(Action):
        step = {"action": action, "file": "model.py", "line": 3, "seconds": 45}
        id = seed(idle, long_bundle, tmp_path / action, without=["model.py"], next_step=step)
        page.goto(f"{idle.url}/#/conversions/{id}")
        expect(page.get_by_role("heading", level=1)).to_have_text(f"{action}.onnx")
        advice = page.locator(".next-step")
        expect(advice).not_to_contain_text(re.compile("--|undefined|null"))
        found = advice.get_by_role("link").evaluate_all("links => links.map(link => link.href)")
        assert found, action
        addresses |= {address.partition("change=")[2]: address for address in found}
    for control, address in addresses.items():
        page.goto(address)
        expect(page.get_by_role("list", name="Chosen files")).to_contain_text("On the server")
        if control:
            expect(page.locator(".pointed-at :focus")).to_be_visible()
            expect(page.locator(".pointed-at")).to_be_in_viewport()


def test_a_match_by_layers_stands_out_in_every_format(page, idle, long_bundle, tmp_path):
    reason = "Proved layer by layer. The outputs are up to 0.3 from the reference's."
    report = {"verdict": "match", "method": "layer_by_layer", "reason": reason, "next_step": None}
    id = seed(idle, long_bundle, tmp_path / "layered", **report)
    page.goto(f"{idle.url}/#/history?name=layered")
    expect(page.locator("tbody .qualified")).to_have_text("Match by layers")
    link(page, "layered.onnx").click()
    outcome = section(page, "Outcome")
    expect(outcome).to_have_class("banner qualified")
    words = [
        "The PyTorch code matches layer by layer, but its outputs differ",
        "The outputs are up to 0.3",
        "The bundle can be used. If exact outputs matter",
    ]
    for format in ("html", "markdown", "junit"):
        text = httpx.get(f"{idle.url}/v1/conversions/{id}/report?format={format}").text
        assert [part for part in words if part not in text] == []
    for part in words:
        expect(outcome).to_contain_text(part)


@ON_A_PHONE
def test_flags_become_labels_and_an_errors_text_wraps(page, idle, long_bundle, tmp_path):
    reason = f"Node 'a --dim' needs --inputs FILE or --dim NAME=N.\n{'Traceback ' * 40}"
    id = seed(
        idle, long_bundle, tmp_path / "old", verdict="mismatch", reason=reason, next_step=None
    )
    page.goto(f"{idle.url}/#/conversions/{id}")
    outcome = section(page, "Outcome")
    expect(outcome).to_contain_text("Node 'a --dim' needs “Inputs” or “Axis sizes”.")
    expect(outcome).to_contain_text("Don't use the bundle")
    assert outcome.locator("pre").evaluate("text => text.scrollWidth <= text.clientWidth")
