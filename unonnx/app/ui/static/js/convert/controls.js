// A control for each kind of JSON schema. Its `value` is undefined while it is left empty.

import { el } from "../dom.js";
import { iconButton } from "../widgets/buttons.js";
import { icon } from "../widgets/icons.js";

/** It shows the value `first`, or else the schema's default. */
export function controlFor(schema, attributes, first) {
  const given = first === null || first === schema.default ? undefined : first;
  return builderFor(schema)(schema, attributes, given);
}

function builderFor({ type, items, additionalProperties, ...schema }) {
  if (type === "boolean") return typeof schema.default === "boolean" ? checkbox : menu;
  if (schema.enum) return menu;
  if (type === "number" || type === "integer") return number;
  if ((items?.anyOf ?? [items]).some((form) => form?.type === "integer")) return shape;
  return additionalProperties?.type ? pairs : text;
}

function menu(schema, attributes, first = schema.default) {
  const offered = schema.enum ?? [true, false];
  const values = offered.includes(schema.default) ? offered : [undefined, ...offered];
  const label = (value) => ({ true: "on", false: "off", undefined: "default" })[value] ?? value;
  const options = values.map((value) => el("option", { selected: value === first }, label(value)));
  const element = el("select", attributes, options);
  return { element, value: () => values[element.selectedIndex] };
}

function checkbox(schema, attributes, first = schema.default) {
  const element = el("input", { type: "checkbox", checked: first, ...attributes });
  return { element, value: () => element.checked };
}

function number(schema, attributes, first) {
  const element = el("input", {
    type: "number",
    value: first,
    step: schema.type === "integer" ? 1 : "any",
    min: schema.minimum,
    max: schema.maximum,
    placeholder: schema.default ?? "default",
    ...attributes,
  });
  return { element, value: () => (element.value === "" ? undefined : element.valueAsNumber) };
}

/** Each axis is a size, a name, or `?` for any size. `[]` has no axes. */
function shape(schema, attributes, first) {
  const value = first && `[${first.map((axis) => axis ?? "?").join(", ")}]`;
  const element = el("input", {
    type: "text",
    value,
    ...attributes,
    placeholder: "1, 3, 224, 224",
  });
  const axisOf = (text) =>
    /^\d+$/.test(text) ? Number(text) : /^(\?|-1)$/.test(text) ? null : text;
  const axes = () => (element.value.match(/[^\s,()[\]]+/g) ?? []).map(axisOf);
  return { element, value: () => (element.value === "" ? undefined : axes()) };
}

/** A string as it is, and any other type as JSON. The server says what is wrong with it. */
function text(schema, attributes, first) {
  const isString = schema.type === "string";
  const written = (value) => (isString ? value : JSON.stringify(value));
  const placeholder = written(schema.default) ?? (isString ? null : "JSON");
  const element = el("input", { type: "text", value: written(first), placeholder, ...attributes });

  function value() {
    if (element.value === "") return undefined;
    try {
      return isString ? element.value : JSON.parse(element.value);
    } catch {
      return element.value;
    }
  }

  return { element, value };
}

/** Rows of a name and a value, such as an axis and its size. */
function pairs(schema, { id, ...attributes }, first = {}) {
  const rows = new Set();
  const onclick = () => addRow().focus();
  const add = el("button.button", { type: "button", onclick }, icon("plus"), "Add");
  const group = { id, role: "group", "aria-labelledby": `${id}-label`, ...attributes };
  const element = el("div.pairs", group, add);

  function addRow(key, given) {
    const labelled = (label) => ({ placeholder: label.toLowerCase(), "aria-label": label });
    const name = el("input", { type: "text", value: key, ...labelled("Name") });
    const control = controlFor(schema.additionalProperties, labelled("Value"), given);
    const entry = { name, control };
    const row = el("div.pair", name, control.element, iconButton("cross", "Remove", remove));
    // A blank row is ignored, but half of one is a mistake.
    row.addEventListener("input", () => {
      name.required = control.element.required = name.value !== "" || control.value() !== undefined;
    });

    function remove() {
      rows.delete(entry);
      row.remove();
      add.focus();
      element.dispatchEvent(new Event("input", { bubbles: true }));
    }

    rows.add(entry);
    add.before(row);
    return name;
  }

  function value() {
    const named = [...rows].filter(({ name }) => name.value !== "");
    const entries = named.map(({ name, control }) => [name.value.trim(), control.value()]);
    return entries.length ? Object.fromEntries(entries) : undefined;
  }

  for (const [key, given] of Object.entries(first)) addRow(key, given);
  return { element, value };
}
