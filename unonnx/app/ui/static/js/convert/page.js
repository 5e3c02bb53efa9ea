// The form that starts a conversion. `?from=ID` fills it with that one's files and options, and
// `&change=NAME` points at a control.

import { CONVERSIONS, conversionUrl, ensureAccess, getJson, request } from "../api/http.js";
import { el } from "../dom.js";
import { targetName } from "../format.js";
import { setTitle } from "../router.js";
import { filePicker } from "./files.js";
import { fieldsOf, pointAt, submissionForm } from "./form.js";
import { optionsForm } from "./options.js";

const SAMPLE = "tiny-transformer.onnx";
const TARGET_HINTS = {
  pytorch: "A model.py with safetensors weights",
  burn: "A Rust crate, with its weights",
};

// The page outlives a visit, so the same files can be converted again with other options.
let page = null;

export async function convertPage({ query, signal }) {
  setTitle("Convert");
  await ensureAccess(signal);
  const from = query.get("from");
  const earlier = from ? await getJson(conversionUrl(from), signal) : null;
  if (earlier || !page) page = buildPage(await getJson("openapi.json", signal), earlier);
  if (query.has("change")) pointAt(page, query.get("change"));
  return page;
}

function buildPage(api, earlier) {
  const { schemas } = api.components;
  const { target: schema } = fieldsOf(api, CONVERSIONS);
  const files = filePicker(earlier, () => form.clearStatus());
  const options = optionsForm(schemas.Options.properties, schemas, earlier?.options ?? {});
  const targets = targetChoice(schema.enum, earlier?.target ?? schema.default, options.showFor);
  const target = () => targets.querySelector(":checked").value;
  options.showFor(target());

  async function prepare() {
    const chosen = { target: target(), options: options.values() };
    const { id, ...given } = await files.submission();
    return { url: id ? conversionUrl(id, "rerun") : CONVERSIONS, ...chosen, ...given };
  }

  const trySample = () => form.submit(() => sample(target()));
  const actions = el(
    "div.actions",
    el("button.button.primary.large", "Convert"),
    el("button.button.large", { type: "button", onclick: trySample }, "Try a sample"),
    el("span.hint", "The sample is a small transformer with random weights."),
  );
  const form = submissionForm([files.element, targets, options.element, actions], prepare);
  return el("div.page.narrow", introduction(), form.element);
}

function introduction() {
  return el(
    "header.introduction",
    el("h1", "Turn an ONNX model into source you can read"),
    el("p.muted", "Get PyTorch or Burn code and its weights, checked against the original."),
  );
}

function targetChoice(values, first, onChange) {
  const choice = (value) =>
    el(
      "label.target",
      el("input", { type: "radio", name: "target", value, checked: value === first }),
      el("span", el("strong", targetName(value)), el("span.hint", TARGET_HINTS[value])),
    );
  return el(
    "fieldset",
    { onchange: (event) => onChange(event.target.value) },
    el("legend.label", "Convert to"),
    el("div.targets", values.map(choice)),
  );
}

/** The form's options were chosen for another model, so the sample has its own. */
async function sample(target) {
  const file = await (await request(`ui/sample/${SAMPLE}`)).blob();
  const files = [{ role: "model", file, name: SAMPLE }];
  return { url: CONVERSIONS, files, target, options: { layers: true } };
}
