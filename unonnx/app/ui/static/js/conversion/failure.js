// A conversion that ended without a bundle.

import { el } from "../dom.js";
import { count } from "../format.js";
import { href } from "../router.js";
import { outcomeOf } from "../widgets/badges.js";
import { card, table } from "../widgets/layout.js";
import { banner } from "./banner.js";

const BLOCKER_COLUMNS = [
  { title: "Operator", kind: "lead", cell: ({ operator }) => operatorLink(operator) },
  { title: "Node", kind: "name", cell: ({ node }) => node || "–" },
  { title: "Reason", kind: "prose", cell: ({ reason }) => reason },
];

export function failureView(conversion) {
  const blockers = conversion.error?.blockers ?? [];
  const actions = el("a.button", { href: href("/") }, "Back to the form");
  return [
    banner(outcomeOf(conversion), { ...explain(conversion.error, blockers), actions }),
    blockers.length > 0 && card("Blockers", table(BLOCKER_COLUMNS, blockers, { limit: 200 })),
  ];
}

function explain(error, blockers) {
  if (!error) return { headline: "The conversion was canceled", reason: "No bundle was made." };
  const found = `${count(blockers.length, "blocker")} found. No bundle was made.`;
  return { headline: error.title, reason: blockers.length ? found : error.detail };
}

function operatorLink(operator) {
  if (!operator) return "The whole file";
  return el("a", { href: href("/operators", { q: operator.split(/[.:]/).at(-1) }) }, operator);
}
