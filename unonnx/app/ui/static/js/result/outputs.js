// The table of every output on every input set.

import { el } from "../dom.js";
import { figure, integer, tensorType } from "../format.js";
import { badge } from "../widgets/badges.js";
import { card, table } from "../widgets/layout.js";

const ORDER = ["mismatch", "inconclusive", "match"];

const errorColumn = (title, field, format) => ({
  title,
  kind: "number",
  cell: ({ errors }) => (errors?.[field] == null ? "–" : format(errors[field])),
});

const COLUMNS = [
  { title: "Output", kind: "lead", cell: ({ name }) => name },
  { title: "Input set", kind: "minor", cell: ({ inputSet }) => inputSet },
  { title: "Type", kind: "name", cell: typeCell },
  errorColumn("Max error", "max_absolute", figure),
  errorColumn("Max relative", "max_relative", figure),
  errorColumn("Cosine", "cosine", (cosine) => cosine.toFixed(6)),
  { title: "Tolerance", kind: "number", cell: toleranceCell },
  errorColumn("Beyond it", "elements_out_of_tolerance", integer),
  { title: "Result", cell: resultCell },
];

/** Each output with the name of its `inputSet`. Those that differ come first. */
export function allOutputs(report) {
  // An edge set often has an output that is empty by design, which is no news.
  const rank = ({ verdict, edge }) =>
    edge && verdict === "inconclusive" ? ORDER.length : ORDER.indexOf(verdict);
  const rowsOf = ({ name, edge, outputs, stored = [] }) => [
    ...outputs.map((each) => ({ ...each, edge, inputSet: name })),
    ...stored.map((each) => ({ ...each, edge, inputSet: `${name}, as stored` })),
  ];
  return report.input_sets.flatMap(rowsOf).sort((a, b) => rank(a) - rank(b));
}

export function outputsCard(report) {
  const outputs = allOutputs(report);
  if (!outputs.length) return null;
  return card("Outputs", [
    table(COLUMNS, outputs, { limit: 12 }),
    el("ul.input-sets.hint", report.input_sets.map(inputSetItem)),
  ]);
}

function typeCell({ expected, actual }) {
  const [wanted, got] = [tensorType(expected), actual ? tensorType(actual) : "nothing"];
  return [wanted, got !== wanted && el("div.hint", `got ${got}`)];
}

function toleranceCell({ tolerance }) {
  if (!tolerance) return "–";
  const { absolute, relative } = tolerance;
  return absolute || relative ? `${figure(absolute)} + ${figure(relative)}·|x|` : "exact";
}

function resultCell({ verdict, reason }) {
  const outcome = verdict === "match" && reason ? "by_layers" : verdict;
  return [badge(outcome), reason && el("div.hint.reason", reason)];
}

function inputSetItem({ name, inputs, error, declined, set_aside }) {
  const types = Object.entries(inputs).map(([input, type]) => `${input} ${tensorType(type)}`);
  const remark = [
    error && " (the code failed on it)",
    declined && ` (declined: ${declined})`,
    set_aside && ` (set aside: ${set_aside})`,
  ];
  return el("li", el("strong", name), remark, ": ", types.join(", ") || "no inputs");
}
