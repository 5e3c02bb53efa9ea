// The form that starts a conversion.

import { isAbort } from "../api/errors.js";
import { CONVERSIONS, ensureAccess, getJson, request } from "../api/http.js";
import { upload } from "../api/upload.js";
import { el, fill } from "../dom.js";
import { bytes, targetName } from "../format.js";
import { goTo, href, setTitle } from "../router.js";
import { errorNotice, notice } from "../widgets/states.js";
import { toast, toastError } from "../widgets/toast.js";
import { filePicker } from "./files.js";
import { optionsForm } from "./options.js";

const SAMPLE = "tiny-transformer.onnx";
const TARGET_HINTS = {
  pytorch: "A model.py with safetensors weights",
  burn: "A Rust crate, with its weights",
};

// The page outlives a visit, so the same files can be converted again with other options.
let page = null;

export async function convertPage({ signal }) {
  setTitle("Convert");
  await ensureAccess(signal);
  page ??= buildPage(await getJson("openapi.json", signal));
  return page;
}

function buildPage({ paths, components }) {
  const { content } = paths[`/${CONVERSIONS}`].post.requestBody;
  const fields = content["multipart/form-data"].schema.properties;
  const status = el("div");
  const files = filePicker(Object.keys(fields), () => fill(status));
  const options = optionsForm(components.schemas);
  const targets = targetChoice(fields.target, options.showFor);
  const target = () => targets.querySelector(":checked").value;
  options.showFor(target());

  function tell(message) {
    fill(status, message).scrollIntoView({ block: "nearest" });
  }

  async function submit(listFiles, presets = {}) {
    if (!form.reportValidity()) return;
    const canceling = new AbortController();
    const progress = uploadProgress(() => canceling.abort());
    const focused = document.activeElement;
    controls.disabled = true;
    window.addEventListener("beforeunload", warnOfLeaving);
    fill(status, progress.element);
    progress.focus();
    try {
      const body = new FormData();
      body.append("target", target());
      body.append("options", JSON.stringify({ ...options.values(), ...presets }));
      for (const { role, file, name } of await listFiles()) body.append(role, file, name);
      const { id } = await upload(body, { onProgress: progress.show, signal: canceling.signal });
      fill(status);
      if (form.isConnected) goTo(href(`/conversions/${id}`));
      else toast("The upload is done. Its conversion is in the history.", 6000);
    } catch (error) {
      tell(isAbort(error) ? notice("neutral", "Upload canceled.") : errorNotice(error));
      if (!form.isConnected) toastError(error);
    } finally {
      controls.disabled = false;
      window.removeEventListener("beforeunload", warnOfLeaving);
      focused.focus({ preventScroll: true });
    }
  }

  function onsubmit(event) {
    event.preventDefault();
    const fault = files.fault();
    if (fault) tell(notice("bad", fault));
    else submit(files.list);
  }

  const trySample = () => submit(sampleFiles, { layers: true });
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

function targetChoice(schema, onChange) {
  const choice = (value) =>
    el(
      "label.target",
      el("input", { type: "radio", name: "target", value, checked: value === schema.default }),
      el("span", el("strong", targetName(value)), el("span.hint", TARGET_HINTS[value])),
    );
  return el(
    "fieldset",
    { onchange: (event) => onChange(event.target.value) },
    el("legend.label", "Convert to"),
    el("div.targets", schema.enum.map(choice)),
  );
}

function uploadProgress(onCancel) {
  const bar = el("progress", { "aria-label": "Upload" });
  const text = el("span", "Starting the upload…");
  const cancel = el("button.button", { type: "button", onclick: onCancel }, "Cancel the upload");
  return {
    element: el("div.upload-progress", el("div", text, bar), cancel),
    focus: () => cancel.focus(),
    show(sent, total) {
      bar.value = sent / total;
      fill(text, sent < total ? `Uploading: ${bytes(sent)} of ${bytes(total)}` : "Storing…");
    },
  };
}

async function sampleFiles() {
  const response = await request(`ui/sample/${SAMPLE}`);
  return [{ role: "model", file: await response.blob(), name: SAMPLE }];
}

function warnOfLeaving(event) {
  event.preventDefault();
}
