// The options, built from their JSON schema so that a new one appears by itself.

import { el } from "../dom.js";
import { icon } from "../widgets/icons.js";
import { controlFor } from "./controls.js";

/** `schemas` are those of the OpenAPI document. `first` has the values to start with. */
export function optionsForm(properties, schemas, first) {
  const fields = Object.entries(properties).map(([name, property]) =>
    optionField(name, simplified(property, schemas), first[name]),
  );
  const group = (members) =>
    el(
      "div.option-group",
      members.map((field) => field.element),
    );
  const tally = el("span.hint");
  const element = el(
    "details.options",
    { oninput: showTally },
    el("summary", icon("chevron"), "Options", tally),
    group(fields.filter((field) => field.isSwitch)),
    group(fields.filter((field) => !field.isSwitch)),
  );
  // The browser can't point at a wrong value that is folded away.
  element.addEventListener("invalid", () => (element.open = true), { capture: true });

  /** Only what the user has changed, so that the server's defaults stay in charge. */
  function values() {
    const offered = fields.filter((field) => !field.element.disabled);
    const pairs = offered.map((field) => [field.name, field.changedValue()]);
    return Object.fromEntries(pairs.filter(([, value]) => value !== undefined));
  }

  function showTally() {
    const changed = Object.keys(values()).length;
    tally.textContent = changed ? `${changed} changed` : "Axis sizes, tolerances and more";
  }

  function showFor(target) {
    for (const { element, onlyFor } of fields) {
      element.hidden = element.disabled = onlyFor !== undefined && onlyFor !== target;
    }
    showTally();
  }

  return { element, values, showFor };
}

/** The schema with its reference followed, and without the null that makes it optional. */
function simplified({ $ref, anyOf, ...schema }, schemas) {
  if ($ref) return { ...schemas[$ref.split("/").at(-1)], ...schema };
  const forms = anyOf?.filter((form) => form.type !== "null");
  return forms?.length === 1 ? { ...simplified(forms[0], schemas), ...schema } : schema;
}

function optionField(name, schema, first) {
  const id = `option-${name}`;
  const control = controlFor(schema, { id, "aria-describedby": `${id}-hint` }, first);
  const isSwitch = control.element.type === "checkbox";
  const label = el("label.label", { id: `${id}-label`, for: id }, schema.title ?? name);
  const hint = el("span.hint", { id: `${id}-hint` }, withCodeSpans(schema.description ?? ""));
  const element = isSwitch
    ? el("fieldset.check", control.element, el("div.field", label, hint))
    : el("fieldset.field", label, control.element, hint);

  function changedValue() {
    const value = control.value();
    return value === schema.default ? undefined : value;
  }

  return { name, element, isSwitch, changedValue, onlyFor: schema["x-target"] };
}

function withCodeSpans(text) {
  return text.split("`").map((part, index) => (index % 2 ? el("code", part) : part));
}
