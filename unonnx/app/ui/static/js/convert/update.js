// The form that puts trained weights back into a conversion's ONNX file, or runs that again.

import { CONVERSIONS, conversionUrl, getJson } from "../api/http.js";
import { el } from "../dom.js";
import { targetName } from "../format.js";
import { setTitle } from "../router.js";
import { fieldsOf, pointAt, submissionForm } from "./form.js";
import { optionsForm } from "./options.js";

export async function updatePage({ id, query, signal }) {
  setTitle("Back to ONNX");
  const documents = [conversionUrl(id), "openapi.json"].map((url) => getJson(url, signal));
  const [earlier, api] = await Promise.all(documents);
  const isAgain = earlier.kind === "update";
  const { options: schema } = fieldsOf(api, `${CONVERSIONS}/{id}/update`);
  const first = { ...earlier.options, validate: !isAgain || earlier.options.validate };
  const options = optionsForm(schema.properties, api.components.schemas, first);
  options.showFor(earlier.target);
  const fields = [
    fileField(earlier, "weights", "Trained weights", { required: !isAgain }),
    fileField(earlier, "inputs", "Inputs", { multiple: true }),
  ];
  const button = el("div.actions", el("button.button.primary.large", "Write the ONNX file"));
  const form = submissionForm(
    [fields.map(({ element }) => element), options.element, button],
    () => ({
      url: conversionUrl(id, isAgain ? "rerun" : "update"),
      files: fields.flatMap((field) => field.files()),
      options: options.values(),
    }),
  );
  const purpose =
    `Get a copy of ${earlier.name} with your weights in it, checked against the ` +
    `${targetName(earlier.target)} code that this server wrote.`;
  const header = el("header.introduction", el("h1", "Back to ONNX"), el("p.muted", purpose));
  const page = el("div.page.narrow", header, form.element);
  if (query.has("change")) pointAt(page, query.get("change"));
  return page;
}

function fileField({ uploads }, role, label, attributes) {
  const input = el("input", { type: "file", id: `option-${role}`, ...attributes });
  const stored = uploads.filter((file) => file.role === role).map(({ name }) => name);
  const hint = stored.length
    ? `Leave it empty to keep ${stored.join(", ")}.`
    : {
        weights: "A .safetensors or .bpk file with the bundle's keys.",
        inputs: "Optional. Tensors to validate with, named after the ONNX inputs.",
      }[role];
  return {
    element: el("label.field", el("span.label", label), input, el("span.hint", hint)),
    files: () => [...input.files].map((file) => ({ role, file, name: file.name, path: file.name })),
  };
}
