"""From a conversion back to ONNX."""

import httpx
import onnx
from playwright.sync_api import expect
from safetensors.numpy import load, save

from tests.ui.actions import ONE_PROCESS, button, download, link, section
from tests.ui.make_sample import SAMPLE

pytestmark = ONE_PROCESS


def send(page, weights):
    file = {"name": "tuned.safetensors", "mimeType": "", "buffer": save(weights)}
    page.get_by_label("Trained weights").set_input_files(file)
    button(page, "Write the ONNX file").click()


def test_wrong_weights_lead_back_to_the_form_and_right_ones_to_the_model(page, match):
    weights = load(httpx.get(f"{match.replace('#', 'v1')}/files/weights.safetensors").content)
    bias = weights.pop("classifier.bias") + 1
    page.goto(match)
    link(page, "Back to ONNX").click()
    send(page, weights)
    expect(section(page, "Outcome")).to_contain_text("classifier.bias")
    link(page, "Choose other weights").click()
    expect(page.get_by_label("Trained weights")).to_be_focused()
    send(page, weights | {"classifier.bias": bias})

    expect(section(page, "Outcome")).to_contain_text("The new ONNX file matches the PyTorch code")
    expect(section(page, "Files used")).to_contain_text("tuned.safetensors")
    expect(section(page, "Source")).to_have_count(0)
    saved = download(page, page.get_by_role("link", name="Download the model"))
    assert saved.suggested_filename == SAMPLE.name
    tensors = onnx.load_from_string(saved.path().read_bytes()).graph.initializer
    assert bias.tolist() in [onnx.numpy_helper.to_array(tensor).tolist() for tensor in tensors]
