"""The page of a conversion that made a bundle."""

import re
import zipfile
from itertools import combinations

from playwright.sync_api import expect

from tests.ui.actions import (
    ON_A_PHONE,
    ONE_PROCESS,
    button,
    clipboard,
    download,
    section,
    selected_lines,
)
from tests.ui.seeding import FAULTY_MODULE, LONG_LINES

pytestmark = ONE_PROCESS


def test_a_match_shows_its_evidence(page, match):
    page.goto(match)
    expect(section(page, "How to run it")).to_contain_text("from model import example_inputs, load")
    rows = section(page, "Outputs").locator("tbody tr")
    expect(rows).to_contain_text(["logits", "hidden_states"] * 2)
    expect(section(page, "Outputs")).to_contain_text("batch = 1")
    expect(rows.first).to_contain_text("Match")
    expect(section(page, "Latency").locator(".bar")).to_have_count(4)

    histogram = section(page, "Error histogram")
    histogram.get_by_label("Output").select_option("logits · generated 1")
    assert sum(map(int, histogram.locator(".bar").all_inner_texts())) == 2 * 4

    plot = section(page, "Error by layer")
    plot.locator("circle").first.click(force=True)
    expect(plot.locator(".readout")).to_contain_text("embedding")
    page.keyboard.press("ArrowRight")
    plot.get_by_role("link").click()
    expect(selected_lines(page)).to_contain_text("self.attention_norm(x)")


def test_the_bundle_downloads_and_its_source_copies(page, match):
    page.goto(match)
    saved = download(page, page.get_by_role("link", name="Download the bundle"))
    assert saved.suggested_filename == "tiny-transformer-pytorch.zip"
    button(page, "Copy the file").click()
    with zipfile.ZipFile(saved.path()) as bundle:
        assert clipboard(page) == bundle.read("model.py").decode()


def test_a_block_shows_its_code(page, match):
    page.goto(match)
    button(page, "Modules").click()
    modules = page.get_by_role("list", name="Modules")
    attention = modules.get_by_role("link", name=re.compile(r"^attention ?Attention"))
    expect(modules.get_by_role("link", name="layers.1")).to_contain_text("[batch, sequence, 32]")
    expect(attention).to_have_count(0)
    button(modules, "Parts of layers.1").press("Enter")
    attention.click()
    expect(selected_lines(page)).to_have_text("class Attention(nn.Module):")
    expect(selected_lines(page)).to_be_in_viewport()
    expect(selected_lines(page).locator("[data-token=keyword]")).to_have_text("class")
    button(modules, "Parts of layers.1").click()
    expect(attention).to_be_hidden()


def test_a_line_names_its_onnx_nodes(page, match):
    page.goto(match)
    line = section(page, "Source").locator(".line", has_text="self.attention_norm(x)")
    node = "LayerNormalization /encoder/layers.0/attention_norm/"
    expect(line).to_have_attribute("title", re.compile(f"^{node}.*, and 2 like it$", re.MULTILINE))


def test_files_and_lines_survive_a_reload(page, match):
    page.goto(match)
    files = page.get_by_role("navigation", name="Files")
    files.get_by_text("weights.safetensors").click()
    expect(page.get_by_text("A binary file")).to_be_visible()
    files.get_by_text("report.json").click()
    expect(section(page, "Source code")).to_contain_text("schema_version")
    page.locator("[data-line='2']").click()
    page.locator("[data-line='4']").click(modifiers=["Shift"])
    assert page.url == f"{match}?file=report.json&line=2-4"
    page.reload()
    expect(selected_lines(page)).to_contain_text(["schema_version", "target", "verdict"])
    page.go_back()
    expect(page.get_by_text("A binary file")).to_be_visible()


def test_one_click_goes_to_the_line_that_diverges(page, site):
    page.goto(site.faulty)
    outcome = section(page, "Outcome")
    expect(outcome).to_contain_text("The PyTorch code does not match the original")
    expect(outcome).to_contain_text(FAULTY_MODULE)
    expect(outcome).to_contain_text("pass 2 of 3")
    expect(outcome).to_contain_text("Next: Don't use the bundle as it is.")
    expect(section(page, "Error by layer").locator(".readout")).to_contain_text(FAULTY_MODULE)
    # The second click leaves the address as it is.
    for _ in range(2):
        outcome.get_by_role("link", name="Go to the line that diverges").click()
        expect(selected_lines(page)).to_contain_text("self.up(x)")
        expect(selected_lines(page)).to_be_in_viewport()
        expect(section(page, "Source code")).to_be_focused()
        section(page, "Source code").evaluate("listing => listing.scrollTo(0, 1e6)")


def test_a_long_source_is_all_there_but_built_as_it_is_seen(page, site):
    page.goto(site.long)
    expect(section(page, "Outcome")).to_contain_text("was not checked")
    expect(section(page, "Source code")).to_contain_text(f"# {LONG_LINES}")
    page.get_by_label("Go to line").fill("4321")
    page.keyboard.press("Enter")
    expect(selected_lines(page)).to_contain_text("# 4321")
    expect(selected_lines(page)).to_be_in_viewport()
    assert page.locator(".line").count() < LONG_LINES / 10


def test_the_keyboard_picks_lines_and_copies_their_link(page, site):
    page.goto(f"{site.long}?file=model.py&line=10")
    expect(section(page, "Source code")).to_be_focused()
    for key in ("ArrowDown", "Shift+ArrowDown", "Shift+ArrowDown", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(selected_lines(page)).to_contain_text(["# 11", "# 12", "# 13"])
    assert clipboard(page) == page.url == f"{site.long}?file=model.py&line=11-13"


@ON_A_PHONE
def test_a_finger_picks_lines_and_copies_their_link(page, site):
    page.goto(site.long)
    page.locator("[data-line='5']").tap()
    button(page, "Extend").tap()
    page.locator("[data-line='3']").tap()
    button(page, "Copy link").tap()
    assert clipboard(page) == f"{site.long}?file=model.py&line=3-5"


def test_a_link_to_what_is_not_there_says_so(page, site):
    for query, words in {
        "file=src/lib.rs&line=3": "The bundle has no file src/lib.rs. This is model.py.",
        "file=model.py&line=4990-5001": "model.py has no line 5001. It has 5,000 lines.",
        "line=last": "model.py has no line last.",
    }.items():
        page.goto(f"{site.long}?{query}")
        expect(page.get_by_text(words)).to_be_in_viewport()
        expect(selected_lines(page)).to_have_count(0)


@ON_A_PHONE
def test_no_labels_of_the_histogram_collide_on_a_phone(page, site):
    page.goto(site.faulty)
    labels = section(page, "Error histogram").locator("span")
    labels.first.wait_for()
    boxes = labels.evaluate_all("""labels => labels.map(label => {
        const text = document.createRange();
        text.selectNodeContents(label);
        return text.getBoundingClientRect().toJSON();
    })""")
    assert len(boxes) > 8
    for a, b in combinations(boxes, 2):
        is_beside = a["right"] <= b["left"] or b["right"] <= a["left"]
        assert is_beside or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]


def test_numbers_have_an_exponent_only_where_it_helps(page, site):
    page.goto(site.url)
    written = page.evaluate(
        "numbers => import('./ui/js/format.js').then(({ figure }) => numbers.map(figure))",
        [0, 2, 0.0512, 123.4, 0.99999, 1.26e-7, 1e-4, 3e9],
    )
    assert written == ["0", "2", "0.051", "120", "1", "1.3e-7", "1e-4", "3e9"]
