"""The graph beside the source."""

import json
import re

from playwright.sync_api import expect

from tests.ui import seeding
from tests.ui.actions import ON_A_PHONE, ONE_PROCESS, button, section, selected_lines

pytestmark = ONE_PROCESS

LAYERS = re.compile(r"^layers\.0-2 \w+ \u00d7 3")


def step(page, name):
    return page.get_by_role("group", name="Steps").get_by_role("button", name=name)


def marked(page):
    return page.locator(".step[aria-current]")


def trail(page):
    return page.get_by_role("navigation", name="Open modules").get_by_role("button")


def test_a_repeated_block_is_drawn_once_and_opens(page, match):
    page.goto(match)
    expect(page.locator(".edges")).to_contain_text("[batch, sequence, 32]")
    step(page, "encoder Encoder").click()
    step(page, LAYERS).click()
    step(page, "feed_forward FeedForward").click()
    expect(selected_lines(page)).to_have_text("class FeedForward(nn.Module):")
    step(page, "up nn.Linear").click()
    expect(selected_lines(page)).to_contain_text("self.up(x)")
    expect(selected_lines(page)).to_be_in_viewport()
    page.reload()
    expect(trail(page).last).to_have_text("feed_forward")
    trail(page).nth(2).click()
    expect(marked(page)).to_contain_text("feed_forward")
    expect(selected_lines(page)).to_contain_text("self.feed_forward(")


def test_a_line_marks_its_step(page, match):
    page.goto(match)
    section(page, "Source code").locator(".line", has_text="self.attention_norm(x)").click()
    expect(marked(page).filter(has_text="attention_norm")).to_be_in_viewport()
    section(page, "Source code").locator(".line", has_text="class Attention(").click()
    expect(trail(page).last).to_have_text("attention")


def test_a_mismatch_opens_at_the_divergence(page, site):
    page.goto(site.faulty)
    expect(marked(page)).to_have_accessible_name("up nn.Linear differs")
    expect(page.locator(".step.differs")).to_have_count(1)
    expect(page.locator(".graph-readout")).to_contain_text("beyond tolerance")
    trail(page).nth(1).click()
    expect(page.locator(".step.differs")).to_have_accessible_name(LAYERS)


def test_the_keyboard_walks_in_and_out(page, match):
    page.goto(match)
    trail(page).first.focus()
    for key in ("Tab", "ArrowDown"):
        page.keyboard.press(key)
    expect(marked(page)).to_be_focused()
    expect(selected_lines(page)).to_contain_text("input_ids")
    step(page, "encoder Encoder").focus()
    for key in ("Enter", "ArrowRight", "Home"):
        page.keyboard.press(key)
    expect(marked(page)).to_be_focused()
    expect(selected_lines(page)).to_contain_text("self.attention_norm(x)")
    page.keyboard.press("Escape")
    expect(step(page, LAYERS)).to_be_focused()


@ON_A_PHONE
def test_a_finger_sees_a_step_and_its_line_together(page, match):
    page.goto(match)
    page.locator(".source-panes").evaluate("panes => panes.scrollIntoView()")
    step(page, "encoder Encoder").tap()
    step(page, LAYERS).tap()
    width = page.locator(".picture").bounding_box()["width"]
    button(page, "Zoom out").tap()
    assert page.locator(".picture").bounding_box()["width"] < width
    step(page, "attention_norm").tap()
    expect(selected_lines(page)).to_be_in_viewport()
    expect(marked(page)).to_be_in_viewport()


def test_a_module_of_60000_steps_is_drawn_in_parts(page, idle, long_bundle, tmp_path):
    bundle = seeding.with_report(long_bundle, tmp_path / "flat")
    steps = [
        {"type": f"op_{at}", "inputs": [at, at // 2], "outputs": [at + 1], "lines": [line, line]}
        for at in range(60_000)
        for line in [at // 12 + 1]
    ]
    ports = {"inputs": [{"name": "x", "value": 0}], "outputs": [{"name": "y", "value": 60_000}]}
    module = {"line": None, "values": ["float32 [8]"] * 60_001, "steps": steps, **ports}
    (bundle / "graph.json").write_text(json.dumps({"file": "model.py", "modules": [module]}))
    page.goto(f"{idle.url}/#/conversions/{seeding.add_succeeded(idle.store, 'flat.onnx', bundle)}")
    expect(step(page, "Steps 57,501\N{EN DASH}60,000")).to_have_count(1)
    page.get_by_label("Go to line").fill("4321")
    page.keyboard.press("Enter")
    expect(marked(page).first).to_contain_text("op_51840")
    assert page.locator(".step").count() <= 120


def test_a_caches_lists_are_not_drawn_as_steps(page, idle):
    steps = [
        {"type": "make_list", "inputs": [0, 1], "outputs": [2]},
        {"type": "Layer", "inputs": [2], "outputs": [3]},
        {"type": "list_item", "inputs": [3], "outputs": [4]},
    ]
    page.goto(idle.url)
    folded = page.evaluate(
        """modules => import("./ui/js/graph/levels.js").then(({ levelsOf }) =>
            levelsOf({ modules }).steps.map((step) => [step.type, step.inputs, step.outputs]))""",
        [{"steps": steps, "outputs": [{"value": 4}]}],
    )
    assert folded == [["Layer", [0, 1], [3, 4]]]


def test_a_conversion_from_before_the_graph_shows_its_modules(page, idle, long_bundle, tmp_path):
    bundle = seeding.with_report(long_bundle, tmp_path / "old", without=["graph.json"])
    page.goto(f"{idle.url}/#/conversions/{seeding.add_succeeded(idle.store, 'old.onnx', bundle)}")
    expect(page.get_by_role("list", name="Modules")).to_be_visible()
    expect(section(page, "Source code")).to_contain_text("x_1 =")
    expect(button(page, "Graph")).to_have_count(0)
