// The form that starts a conversion. `?from=ID` fills it with that one's files and options, and
// `&change=NAME` points at a control.

import { isAbort } from "../api/errors.js";
import { CONVERSIONS, conversionUrl, ensureAccess, getJson, request } from "../api/http.js";
import { el, fill } from "../dom.js";
import { targetName } from "../format.js";
import { goTo, href, setTitle } from "../router.js";
import { errorNotice, notice } from "../widgets/states.js";
import { toast, toastError } from "../widgets/toast.js";
import { filePicker } from "./files.js";
import { optionsForm } from "./options.js";
import { send } from "./sending.js";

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
  const earlier = query.has("from") ? await getJson(conversionUrl(query.get("from")), signal) : null;
  if (earlier || !page) page = buildPage(await getJson("openapi.json", signal), earlier);
  // Only an element that is shown can take the focus.
  if (query.has("change")) requestAnimationFrame(() => pointAt(query.get("change")));
  return page;
}

function pointAt(name) {
  const selector = name === "target" ? "[name=target]:checked" : `#option-${CSS.escape(name)}`;
  const control = page.querySelector(selector);
  if (!control) return;
  control.closest("details")?.setAttribute("open", "");
  const field = control.closest(name === "target" ? ".targets" : "label, fieldset");
  field.classList.add("pointed-at");
  field.scrollIntoView({ block: "center" });
  (control.querySelector("input, button") ?? control).focus({ preventScroll: true });
}

function buildPage({ paths, components }, earlier) {
  const { content } = paths[`/${CONVERSIONS}`].post.requestBody;
  const { target: schema } = content["multipart/form-data"].schema.properties;
  const status = el("div");
  const files = filePicker(earlier, () => fill(status));
  const options = optionsForm(components.schemas, earlier?.options ?? {});
  const targets = targetChoice(schema.enum, earlier?.target ?? schema.default, options.showFor);
  const target = () => targets.querySelector(":checked").value;
  options.showFor(target());

  function tell(message) {
    fill(status, message).scrollIntoView({ block: "nearest" });
  }

  async function submit(prepare) {
    const focused = document.activeElement;
    controls.disabled = true;
    try {
      const submission = { target: target(), ...(await prepare()) };
      if (submission.fault) return tell(notice("bad", submission.fault));
      const { id } = await send(submission, tell);
      fill(status);
      if (form.isConnected) goTo(href(`/conversions/${id}`));
      else toast("The upload is done. Its conversion is in the history.", 6000);
    } catch (error) {
      tell(isAbort(error) ? notice("neutral", "Upload canceled.") : errorNotice(error));
      if (!form.isConnected) toastError(error);
    } finally {
      controls.disabled = false;
      focused.focus({ preventScroll: true });
    }
  }

  function onsubmit(event) {
    event.preventDefault();
    submit(async () => ({ options: options.values(), ...(await files.submission()) }));
  }

  const trySample = () => submit(sample);
  const controls = el(
    "fieldset.stack",
    files.element,
    targets,
    options.element,
    el(
      "div.actions",
      el("button.button.primary.large", "Convert"),
      el("button.button.large", { type: "button", onclick: trySample }, "Try a sample"),
      el("span.hint", "The sample is a small transformer with random weights."),
    ),
  );
  const form = el("form.card.padded.stack", { onsubmit }, controls, status);
  return el("div.page.narrow", introduction(), form);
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
async function sample() {
  const file = await (await request(`ui/sample/${SAMPLE}`)).blob();
  return { files: [{ role: "model", file, name: SAMPLE }], options: { layers: true } };
}
