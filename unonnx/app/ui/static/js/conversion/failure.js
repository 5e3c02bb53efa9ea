// A conversion that ended without a bundle.

import { el } from "../dom.js";
import { count } from "../format.js";
import { href } from "../router.js";
import { card, table } from "../widgets/layout.js";
import { controlsNamedIn, inPageWords } from "./again.js";
import { banner } from "./banner.js";
import { uploadsCard } from "./uploads.js";

const BLOCKER_COLUMNS = [
  { title: "Operator", kind: "lead", cell: ({ operator }) => operatorLink(operator) },
  { title: "Node", kind: "name", cell: ({ node }) => node || "–" },
  { title: "Reason", kind: "prose", cell: ({ reason }) => inPageWords(reason) },
];
const OPERATOR = "ask the server's operator";
const NEXT_STEPS = {
  "invalid-inputs": ["Correct what it names. The model stays on the server.", "inputs", "dims"],
  "invalid-weights": ["Correct what it names, and upload that file.", "weights", "inputs"],
  "timed-out": [`Use smaller inputs or no validation, or ${OPERATOR} for more time.`, "validate"],
  "out-of-memory": [`Use smaller inputs or no validation, or ${OPERATOR} for memory.`, "validate"],
  "out-of-disk": [`Convert it on your own machine, or ${OPERATOR} for room.`, ""],
};

export function failureView(conversion) {
  const blockers = conversion.error?.blockers ?? [];
  return [
    banner(conversion, explain(conversion.error, blockers)),
    blockers.length > 0 && card("Blockers", table(BLOCKER_COLUMNS, blockers, { limit: 200 })),
    uploadsCard(conversion),
  ];
}

function explain(error, blockers) {
  if (!error) {
    const next = ["Its files are still on the server.", ""];
    return { headline: "The conversion was canceled", reason: "No bundle was made.", next };
  }
  const found = `${count(blockers.length, "blocker")} found. No bundle was made.`;
  const next = blockers.length ? afterRefusal(blockers) : afterError(error);
  return { headline: error.title, reason: blockers.length ? found : error.detail, next };
}

function afterRefusal(blockers) {
  const named = blockers.flatMap(({ reason }) => controlsNamedIn(reason));
  if (named.length) return ["Give what the blockers ask for. The files are kept.", ...named];
  if (blockers.some(({ operator }) => !operator)) {
    return ["Repair or export the file, and choose it again.", "model"];
  }
  return ["The other target may have what is missing. Or export without it.", "target", "model"];
}

function afterError({ type, detail }) {
  const again = [`Convert again. If it fails the same way, ${OPERATOR}.`, ""];
  const functions = /\bfunctions?\b/.test(detail) ? ["functions"] : [];
  return [
    ...(NEXT_STEPS[type.split(":").at(-1)] ?? again),
    ...functions,
    ...controlsNamedIn(detail),
  ];
}

function operatorLink(operator) {
  if (!operator) return "The whole file";
  return el("a", { href: href("/operators", { q: operator.split(/[.:]/).at(-1) }) }, operator);
}
