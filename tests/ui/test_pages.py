"""The history, the operator table, the API's page, and what all pages share."""

import httpx
from playwright.sync_api import expect

from tests.ui import seeding
from tests.ui.actions import ON_A_PHONE, ONE_PROCESS, button, link, section
from tests.ui.make_sample import SAMPLE

pytestmark = ONE_PROCESS


def test_the_history_filters_pages_and_deletes(page, site):
    page.goto(f"{site.url}/#/history")
    page.get_by_role("link", name="Succeeded").click()
    rows = page.locator("tbody tr")
    expect(rows.last).to_contain_text("faulty.onnx")
    expect(rows.last).to_contain_text("Mismatch")
    page.get_by_role("link", name="Canceled").click()
    expect(rows).to_have_count(20)
    page.get_by_role("link", name="Older").click()
    page.reload()
    expect(rows.last).to_contain_text("old-0.onnx")

    button(page, "Delete old-0.onnx").click()
    page.keyboard.press("Escape")
    button(page, "Delete old-1.onnx").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.get_by_role("link", name="old-1.onnx")).to_have_count(0)
    page.reload()
    expect(rows.last).to_contain_text("old-0.onnx")
    page.get_by_role("link", name="Newer").click()
    expect(rows).to_have_count(20)
    page.get_by_role("link", name="Queued").click()
    expect(page.get_by_text("No queued conversions")).to_be_visible()


def test_the_history_is_searched_by_name_and_verdict(page, site):
    page.goto(f"{site.url}/#/history")
    rows = page.locator("tbody tr")
    page.get_by_label("Search by name").fill("OLD-2")
    expect(rows.locator("a")).to_have_text(["old-21.onnx", "old-20.onnx", "old-2.onnx"])
    page.get_by_label("Verdict").select_option("Mismatch")
    page.get_by_text("No conversion found").wait_for()
    page.reload()
    expect(page.get_by_label("Search by name")).to_have_value("OLD-2")
    page.get_by_label("Search by name").clear()
    expect(rows.locator("a")).to_have_text(["faulty.onnx"])


def test_the_history_shows_what_arrives_while_it_is_open(page, idle):
    page.clock.install()
    page.goto(f"{idle.url}/#/history?name=newcomer")
    page.get_by_text("No conversion found").wait_for()
    seeding.add_canceled(idle.store, "newcomer.onnx")
    page.clock.fast_forward(3000)
    expect(link(page, "newcomer.onnx")).to_be_visible()


def test_an_operator_is_found_as_people_write_it(page, site):
    page.goto(f"{site.url}/#/operators")
    for written, name in {
        "onnx::Conv": "Conv",
        "com.microsoft::Attention": "Attentioncom.microsoft",
        "layer_norm": "LayerNormalization",
        "MaxPool2d": "MaxPool",
    }.items():
        page.get_by_label("Search operators").fill(written)
        expect(page.locator("tbody td").first).to_have_text(name)


def test_the_operator_search_survives_a_reload(page, site):
    page.goto(f"{site.url}/#/operators")
    page.get_by_label("Search operators").fill("convtransp")
    page.reload()
    expect(page.locator("tbody td").first).to_have_text("ConvTranspose")
    page.get_by_label("Support", exact=True).select_option("Not supported")
    expect(page.get_by_text("No operator found")).to_be_visible()


def test_a_lost_server_and_wrong_addresses_are_explained(page, site):
    page.may_fail_with += ["ERR_FAILED", "404"]
    page.route("**/v1/conversions?*", lambda route: route.abort(), times=1)
    page.goto(f"{site.url}/#/history")
    expect(page.get_by_role("alert")).to_contain_text("The server can't be reached")
    button(page, "Try again").click()
    expect(page.get_by_role("table")).to_be_visible()
    page.goto(f"{site.url}/#/conversions/{'0' * 32}")
    expect(page.get_by_text("No such conversion")).to_be_visible()
    page.goto(f"{site.url}/#/nowhere")
    expect(page.get_by_text("No such page")).to_be_visible()


def test_no_page_is_wider_than_a_phone(page, site, match):
    page.set_viewport_size({"width": 360, "height": 740})
    for address, content in {
        site.url: page.locator(".drop-zone"),
        f"{site.url}/#/history": page.get_by_text("Older"),
        f"{site.url}/#/operators": page.get_by_text("ConvTranspose"),
        match: section(page, "How to run it").locator("pre"),
        site.faulty: page.locator(".line.faulty"),
    }.items():
        page.goto(address)
        content.first.wait_for()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, address


def test_the_theme_follows_the_system_until_it_is_switched(page, site):
    page.goto(site.url)
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", light)
    button(page, "Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_the_keyboard_reaches_the_file_chooser(page, site):
    page.goto(site.url)
    page.locator(".drop-zone").wait_for()
    for key in ("Tab", "Enter", "Tab"):
        page.keyboard.press(key)
    expect(page.get_by_label("Drop a model here")).to_be_focused()
    expect(page.locator(".drop-zone")).to_have_css("outline-style", "solid")


def test_the_policy_lets_no_string_become_markup(page, site):
    policy = page.goto(site.url).headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    page.may_fail_with.append("TrustedHTML")
    attempt = "try { document.body.innerHTML = '<b>bold</b>' } catch (error) { error.name }"
    assert page.evaluate(attempt) == "TypeError"


def test_unknown_paths_are_still_problem_documents(site):
    for path in ("/v1/nowhere", "/ui/nowhere.js"):
        answer = httpx.get(site.url + path, headers={"Accept": "text/html"})
        assert answer.status_code == answer.json()["status"] == 404


def test_swagger_ui_works_from_the_server_alone(page, site):
    page.goto(f"{site.url}/docs")
    page.get_by_text("/healthz").click()
    button(page, "Try it out").click()
    button(page, "Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"ok"')


@ON_A_PHONE
def test_swagger_ui_converts_a_model_with_its_own_defaults(page, site):
    page.emulate_media(color_scheme="dark")
    page.goto(f"{site.url}/docs")
    page.locator("#operations-conversions-create_conversion").get_by_text("POST").click()
    button(page, "Try it out").click()
    page.locator("[data-property-name=model] input[type=file]").set_input_files(SAMPLE)
    button(page, "Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"verdict": "match"')
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.locator("html")).to_have_class("dark-mode")
    link(page, "unonnx").click()
    expect(page.locator(".drop-zone")).to_be_visible()
