// The ways back to the form, with a conversion's files and options kept.

import { linkToken } from "../api/key.js";
import { el } from "../dom.js";
import { targetName } from "../format.js";
import { href } from "../router.js";

// By the name that the form has for each control: what a button says, and what a sentence does.
const CONTROLS = {
  model: ["Choose the model again", "the model"],
  weights: ["Choose other weights", "Trained weights"],
  inputs: ["Add inputs", "Inputs"],
  functions: ["Add custom operators", "Custom operators"],
  allow_custom_ops: ["Allow custom operators", "Allow custom operators"],
  dims: ["Set axis sizes", "Axis sizes"],
  shape: ["Set input shapes", "Input shapes"],
  validate: ["Change validation", "Validate"],
  simplify: ["Turn off Simplify", "Simplify"],
  rtol: ["Change the tolerances", "Relative tolerance"],
  atol: ["Change the absolute tolerance", "Absolute tolerance"],
  run_timeout: ["Raise the run timeout", "Run timeout"],
  precision: ["Change the precision", "Precision"],
  dequantize: ["Dequantize it", "Dequantize"],
  fixed_batch: ["Keep the batch fixed", "Fixed batch"],
  kernels: ["Change the kernels", "Kernels"],
  target: [null, "Convert to"],
};
// An update can't change how the source was made.
const OF_AN_UPDATE = ["", "weights", "inputs", "dims", "validate", "rtol", "atol", "run_timeout"];
// Quoted text is the model's own.
const FLAG = /(?<!\w)'[^'\n]*'|(?<=^|[\s(`])--([a-z][a-z-]*)(?: (?:FILE|NAME=[\w,.]*\w))?/g;

export function againHref({ id, kind }, change) {
  if (kind === "update") return href(`/conversions/${id}/update`, { change });
  return href("/", { from: id, change });
}

/** A button for each of the `controls`, where "" stands for the form as a whole. */
export function againButtons(conversion, controls) {
  if (linkToken()) return [];
  const other = targetName(conversion.target === "burn" ? "pytorch" : "burn");
  const label = (name) => (name ? (CONTROLS[name][0] ?? `Try ${other}`) : "Convert again");
  const isOffered = (name) => conversion.kind !== "update" || OF_AN_UPDATE.includes(name);
  return [...new Set(controls)].filter(isOffered).map((name) =>
    el("a.button", { href: againHref(conversion, name) }, label(name)),
  );
}

/** The command shares its messages with the page, so their flags become the form's labels. */
export function inPageWords(text) {
  return text.replace(FLAG, (whole, flag) => {
    const control = flag && controlOf(flag);
    return control ? `“${CONTROLS[control][1]}”` : whole;
  });
}

export function controlsNamedIn(text) {
  return [...text.matchAll(FLAG)].map(([, flag]) => flag && controlOf(flag)).filter(Boolean);
}

function controlOf(flag) {
  const name = flag.replace(/^no-/, "").replaceAll("-", "_").replace(/^dim$/, "dims");
  return Object.hasOwn(CONTROLS, name) ? name : null;
}
