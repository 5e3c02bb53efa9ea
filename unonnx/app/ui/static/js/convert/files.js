// The drop zone, and the list of chosen files. A file's role is the form field that it is sent in.

import { el, fill } from "../dom.js";
import { bytes } from "../format.js";
import { iconButton } from "../widgets/buttons.js";
import { icon } from "../widgets/icons.js";
import { toastError } from "../widgets/toast.js";
import { droppedFiles, withPaths } from "./dropped.js";

const ROLES = {
  model: { label: "Model" },
  data: { label: "External data", hint: "Weights that the model keeps in other files" },
  inputs: {
    label: "Inputs",
    hint: "A .npz or .safetensors file to validate with, keyed by ONNX input name",
    accept: ".npz,.safetensors",
  },
  functions: {
    label: "Custom operators",
    hint: "An .onnx or .onnxtxt file whose functions define the model's custom operators",
    accept: ".onnx,.onnxtxt",
  },
};

/** `fields` names those that the server takes. */
export function filePicker(fields, onChange) {
  const roles = Object.keys(ROLES).filter((role) => fields.includes(role));
  const list = el("ul.files", { "aria-label": "Chosen files" });
  let chosen = [];

  function update(entries) {
    chosen = entries;
    fill(
      list,
      chosen.map((entry) => fileRow(entry, roles, () => remove(entry))),
    );
    onChange();
  }

  function remove(entry) {
    update(chosen.filter((other) => other !== entry));
    zone.querySelector("input").focus();
  }

  function add(files, role) {
    const added = role
      ? files.map(({ file, path }) => ({ role, file, name: path }))
      : withLikelyRoles(files);
    const replaces = (entry, old) =>
      entry.role === old.role && (entry.role === "model" || entry.name === old.name);
    update([...chosen.filter((old) => !added.some((entry) => replaces(entry, old))), ...added]);
  }

  function addButton(role) {
    const { label, hint, accept } = ROLES[role];
    const input = fileInput({ accept }, (files) => add(files, role));
    return el("label.button.quiet", { title: hint }, icon("plus"), label, input);
  }

  function fault() {
    const models = chosen.filter((entry) => entry.role === "model").length;
    if (models === 0) return "Choose a model first: an .onnx file, or a zip that holds one.";
    return models > 1 ? "Only one file can be the model. Remove the others." : null;
  }

  const zone = dropZone(add);
  const extras = el("div.extras", roles.filter((role) => role !== "model").map(addButton));
  return { element: el("div", zone, list, extras), list: () => chosen, fault };
}

function withLikelyRoles(files) {
  const isModel = ({ path }) => /\.(onnx|zip)$/i.test(path);
  // A model names its external data from its own folder.
  const folder = files.find(isModel)?.path.replace(/[^/]*$/, "") ?? "";
  return files.map(({ file, path }) => {
    const name = path.startsWith(folder) ? path.slice(folder.length) : path;
    if (isModel({ path })) return { role: "model", file, name };
    return { role: /\.(npz|safetensors)$/i.test(path) ? "inputs" : "data", file, name };
  });
}

function fileInput(attributes, onFiles) {
  function onchange({ target }) {
    onFiles(withPaths(target.files));
    // Otherwise the same file couldn't be chosen again.
    target.value = "";
  }
  return el("input.unseen", { type: "file", multiple: true, onchange, ...attributes });
}

function dropZone(onFiles) {
  const zone = el(
    "label.drop-zone",
    {
      ondragover: () => zone.classList.add("active"),
      ondragleave: () => zone.classList.remove("active"),
      ondrop(event) {
        zone.classList.remove("active");
        if (zone.closest(":disabled")) return;
        droppedFiles(event.dataTransfer).then(onFiles, toastError);
      },
    },
    icon("upload"),
    el("strong", "Drop a model here, or ", el("span.link", "choose files")),
    el("span.hint", "An .onnx file with its external data, if it has any, or a zip of both"),
    fileInput({}, onFiles),
  );
  return zone;
}

function fileRow(entry, roles, onRemove) {
  const name = el("div.file-name");
  const showName = () => fill(name, entry.role === "data" ? pathInput(entry) : entry.name);
  const options = roles.map((role) =>
    el("option", { value: role, selected: role === entry.role }, ROLES[role].label),
  );

  function onchange(event) {
    entry.role = event.target.value;
    showName();
  }

  showName();
  return el(
    "li",
    name,
    el("span.hint", bytes(entry.file.size)),
    el("select", { "aria-label": `Role of ${entry.file.name}`, onchange }, options),
    iconButton("cross", `Remove ${entry.file.name}`, onRemove),
  );
}

/** A browser doesn't tell which folder a chosen file is in, so the user can add that. */
function pathInput(entry) {
  return el("input", {
    type: "text",
    value: entry.name,
    required: true,
    title: "The path that the model uses for this file, such as weights/0.bin",
    "aria-label": `Path of ${entry.file.name} in the model`,
    oninput: (event) => (entry.name = event.target.value),
  });
}
