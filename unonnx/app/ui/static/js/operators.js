// The searchable table of ONNX operators.

import { getJson } from "./api/http.js";
import { el, fill } from "./dom.js";
import { count, targetName } from "./format.js";
import { href, replaceAddress, setTitle } from "./router.js";
import { badge } from "./widgets/badges.js";
import { table } from "./widgets/layout.js";
import { emptyState } from "./widgets/states.js";

const isSupported = (operator) => Object.values(operator.targets).every(Boolean);
const domainOf = (operator) => operator.domain || "ai.onnx";
// People write `onnx::Conv`, `layer_norm` and `Conv2d`, as their tools do.
const plain = (text) => text.toLowerCase().replace(/[_-]|(?<=[a-z_])[123]d$/g, "");

const FILTERS = [
  { value: "", label: "All", keeps: () => true },
  { value: "yes", label: "Supported", keeps: isSupported },
  { value: "no", label: "Not supported", keeps: (operator) => !isSupported(operator) },
];

export async function operatorsPage({ query, signal }) {
  setTitle("Operators");
  const { items, oldest_opset, newest_opset } = await getJson("v1/operators", signal);
  const search = el("input", {
    type: "search",
    value: query.get("q"),
    placeholder: "Search by name or domain",
    "aria-label": "Search operators",
  });
  const options = FILTERS.map(({ value, label }) =>
    el("option", { value, selected: value === query.get("supported") }, label),
  );
  const filter = el("select", { "aria-label": "Support" }, options);
  const tally = el("span.muted", { role: "status" });
  const results = el("div.card");

  function show() {
    const words = search.value.split(/[\s:.]+/).map(plain);
    const found = items.filter(FILTERS[filter.selectedIndex].keeps).filter((operator) => {
      const text = plain(`${domainOf(operator)}.${operator.name}`);
      return words.every((word) => text.includes(word));
    });
    const isNamed = ({ name }) => words.includes(plain(name));
    found.sort((a, b) => isNamed(b) - isNamed(a));
    fill(tally, count(found.length, "operator"));
    fill(results, found.length ? operatorTable(found) : noOperator());
  }

  function oninput() {
    replaceAddress(href("/operators", { q: search.value, supported: filter.value }));
    show();
  }

  show();
  const summary =
    `Opsets ${oldest_opset} to ${newest_opset}. ` +
    "A supported operator may still refuse a rare attribute value or element type.";
  return el(
    "div.page.narrow",
    el("header.page-header", el("div", el("h1", "Operators"), el("p.muted", summary))),
    el("div.actions.search", { role: "search", oninput }, search, filter, tally),
    results,
  );
}

function operatorTable(operators) {
  const support = (target) => ({
    title: targetName(target),
    kind: "flag",
    cell: ({ targets }) => (targets[target] ? badge("match", "Yes") : badge("canceled", "No")),
  });
  const columns = [
    { title: "Operator", kind: "lead", cell: nameCell },
    ...Object.keys(operators[0].targets).map(support),
  ];
  return table(columns, operators, { isNarrow: true });
}

function nameCell({ name, domain }) {
  return [name, domain ? el("div.hint", domain) : null];
}

function noOperator() {
  const text = "Try a part of its ONNX name. One that isn't listed by that name is not supported.";
  return emptyState("No operator found", text);
}
