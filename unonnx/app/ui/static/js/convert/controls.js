// A control for each kind of JSON schema. Its `value` is undefined while it is left empty.

import { el } from "../dom.js";
import { iconButton } from "../widgets/buttons.js";
import { icon } from "../widgets/icons.js";

export function controlFor(schema, attributes) {
  if (schema.enum) return menu(schema, attributes);
  if (schema.type === "boolean") return checkbox(schema, attributes);
  if (schema.type === "number" || schema.type === "integer") return number(schema, attributes);
  if (schema.additionalProperties?.type) return pairs(schema.additionalProperties, attributes);
  return text(schema, attributes);
}

function menu(schema, attributes) {
  const values = schema.enum.includes(schema.default) ? schema.enum : [undefined, ...schema.enum];
  const options = values.map((value) =>
    el("option", { selected: value === schema.default }, String(value ?? "default")),
  );
  const element = el("select", attributes, options);
  return { element, value: () => values[element.selectedIndex] };
}

function checkbox(schema, attributes) {
  const element = el("input", { type: "checkbox", checked: schema.default, ...attributes });
  return { element, value: () => element.checked };
}

function number(schema, attributes) {
  const element = el("input", {
    type: "number",
    step: schema.type === "integer" ? 1 : "any",
    min: schema.minimum,
    max: schema.maximum,
    placeholder: schema.default ?? "default",
    ...attributes,
  });
  return { element, value: () => (element.value === "" ? undefined : element.valueAsNumber) };
}

/** A string as it is, and any other type as JSON. The server says what is wrong with it. */
function text(schema, attributes) {
  const isString = schema.type === "string";
  const placeholder = isString ? schema.default : (JSON.stringify(schema.default) ?? "JSON");
  const element = el("input", { type: "text", placeholder, ...attributes });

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
function pairs(valueSchema, { id, ...attributes }) {
  const rows = new Set();
  const add = el("button.button", { type: "button", onclick: addRow }, icon("plus"), "Add");
  const group = { role: "group", "aria-labelledby": `${id}-label`, ...attributes };
  const element = el("div.pairs", group, add);

  function addRow() {
    const name = el("input", { type: "text", placeholder: "name", "aria-label": "Name" });
    const control = controlFor(valueSchema, { placeholder: "value", "aria-label": "Value" });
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
    name.focus();
  }

  function value() {
    const named = [...rows].filter(({ name }) => name.value !== "");
    const entries = named.map(({ name, control }) => [name.value.trim(), control.value()]);
    return entries.length ? Object.fromEntries(entries) : undefined;
  }

  return { element, value };
}
