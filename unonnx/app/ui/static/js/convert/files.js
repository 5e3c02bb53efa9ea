// The drop zone, and the list of chosen files.

import { el, fill } from "../dom.js";
import { bytes, count } from "../format.js";
import { iconButton } from "../widgets/buttons.js";
import { icon } from "../widgets/icons.js";
import { toastError } from "../widgets/toast.js";
import { droppedFiles, withPaths } from "./dropped.js";
import { folderOf, nameOf } from "./pairing.js";
import { Selection } from "./selection.js";

export const ROLES = {
  model: "Model",
  data: "External data",
  inputs: "Inputs",
  functions: "Custom operators",
};
const HINTS = {
  inputs: "Tensors to validate with, named after the ONNX inputs",
  functions: "A file whose ONNX functions define the model's custom operators",
};
// A model may have thousands of data files.
const MAX_ROWS = 100;

/** It starts with the uploads of an `earlier` conversion, if there is one. */
export function filePicker(earlier, onChange) {
  const selection = new Selection(earlier);
  const list = el("div");
  const clear = el("button.button.quiet", { type: "button", onclick: clearAll }, "Clear");
  let reading = Promise.resolve();

  /** Drops are taken in their order, however long each takes to read. */
  function add(files, given) {
    list.ariaBusy = "true";
    const adding = reading.then(async () => selection.add(await files, given));
    reading = adding.catch(toastError).then(show);
  }

  function clearAll() {
    selection.clear();
    show();
    zone.querySelector("input").focus();
  }

  function remove(entry) {
    selection.remove(entry);
    show();
    zone.querySelector("input").focus();
  }

  /** The rows are built anew, so the focus goes to the control that has the same label. */
  function change(apply) {
    const label = document.activeElement.ariaLabel;
    apply();
    show();
    [...list.querySelectorAll("input, select")].find((each) => each.ariaLabel === label)?.focus();
  }

  function show() {
    draw();
    onChange();
  }

  function draw() {
    const { models, uses, missing } = selection.plan();
    const others = uses.filter(({ entry }) => !models.includes(entry));
    const modelRows = uses.filter((use) => models.includes(use.entry)).map(modelRow);
    const usedRows = some(
      others.filter(({ role }) => role),
      otherRow,
    );
    const unused = others.filter(({ role }) => !role);
    fill(
      list,
      models.length > 1 && el("p.label", `There are ${models.length} models. Choose one:`),
      el("ul.files", { "aria-label": "Chosen files" }, modelRows, some(missing, gap), usedRows),
      unused.length > 0 && [
        el("p.label", "Not used, and not uploaded"),
        el("ul.files.unused", { "aria-label": "Files that aren't used" }, some(unused, otherRow)),
      ],
    );
    list.ariaBusy = null;
    clear.hidden = uses.length === 0;

    function modelRow({ entry }) {
      const choice = {
        type: "radio",
        name: "model",
        checked: entry === selection.model,
        "aria-label": `Convert ${entry.path}`,
        onchange: () => change(() => selection.choose(entry)),
      };
      const name = fileName(entry);
      const lead = models.length > 1 ? el("label.check", el("input", choice), name) : name;
      return row(entry, lead, el("span.role", ROLES.model));
    }
  }

  function otherRow({ entry, role, name, why, isFixed }) {
    const remark = why ?? (role === "data" && !entry.path.endsWith(name) && `As ${name}`);
    const isSettled = isFixed || !entry.file;
    const control = isSettled ? el("span.role", ROLES[role]) : roleMenu(entry, role ?? "none");
    return row(entry, fileName(entry, remark), control);
  }

  function roleMenu(entry, role) {
    // A model that could be read has said which data it needs.
    const takesData = selection.model && !selection.model.content.locations;
    const offered = Object.entries({ ...ROLES, none: "Not used" })
      .filter(([value]) => value !== "data" || takesData)
      .map(([value, label]) => el("option", { value, selected: value === role }, label));
    const onchange = ({ target }) => change(() => selection.setRole(entry, target.value));
    return el("select", { "aria-label": `Role of ${entry.path}`, onchange }, offered);
  }

  function row(entry, lead, control) {
    const removal = iconButton("cross", `Remove ${entry.path}`, () => remove(entry));
    return el("li", lead, el("span.hint.size", bytes(entry.size)), control, removal);
  }

  function gap(location) {
    const attributes = { multiple: false, "aria-label": `Choose ${location}` };
    const input = fileInput(attributes, (files) => add(files, { location }));
    const text = el("div.file-name", location, el("div.hint", "The model needs this file"));
    return el("li.missing", text, el("label.button", "Choose it", input));
  }

  function addButton(role) {
    const input = fileInput({ id: `option-${role}` }, (files) => add(files, { role }));
    return el("label.button.quiet", { title: HINTS[role] }, icon("plus"), ROLES[role], input);
  }

  /** What to send, once every file has been read, or else the `fault`. */
  async function submission() {
    await reading;
    const fault = faultOf(selection.model, selection.plan());
    return fault ? { fault } : selection.submission();
  }

  const zone = dropZone(add);
  const folderInput = fileInput({ webkitdirectory: true }, add);
  const folder = el("label.button.quiet", icon("plus"), "A folder", folderInput);
  const extras = el("div.extras", folder, Object.keys(HINTS).map(addButton), clear);
  draw();
  return { element: el("div.picker", zone, list, extras), submission };
}

function faultOf(model, { models, missing }) {
  if (!models.length) return "Choose a model first: an .onnx file, or an archive that holds one.";
  if (!model) return "Choose which of the models to convert.";
  if (!missing.length) return null;
  const more = missing.length > 1 ? ` and ${count(missing.length - 1, "more file")}` : "";
  return `${model.path} keeps weights in ${missing[0]}${more}. Add what came with this model.`;
}

function some(items, rowOf) {
  const more = items.length - MAX_ROWS;
  return [items.slice(0, MAX_ROWS).map(rowOf), more > 0 && el("li.hint", `And ${more} more`)];
}

function fileName({ path, file }, remark) {
  const folder = el("span.muted", folderOf(path));
  const hint = remark || (!file && "On the server already");
  return el("div.file-name", folder, nameOf(path), hint && el("div.hint", hint));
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
        if (!zone.closest(":disabled")) onFiles(droppedFiles(event.dataTransfer));
      },
    },
    icon("upload"),
    el("strong", "Drop a model here, or ", el("span.link", "choose files")),
    el("span.hint", "An .onnx file with its external data, its whole folder, or an archive"),
    fileInput({ id: "option-model" }, onFiles),
  );
  return zone;
}
