// One word and one colour for each status and verdict.

import { el } from "../dom.js";
import { icon } from "./icons.js";

export const OUTCOMES = {
  match: { label: "Match", tone: "good", symbol: "check" },
  by_layers: { label: "Match by layers", tone: "qualified", symbol: "layers" },
  mismatch: { label: "Mismatch", tone: "bad", symbol: "cross" },
  inconclusive: { label: "Inconclusive", tone: "unsure", symbol: "question" },
  not_run: { label: "Not validated", tone: "unsure", symbol: "dash" },
  queued: { label: "Queued", tone: "neutral" },
  running: { label: "Running", tone: "busy" },
  refused: { label: "Refused", tone: "bad", symbol: "cross" },
  failed: { label: "Failed", tone: "bad", symbol: "cross" },
  canceled: { label: "Canceled", tone: "neutral", symbol: "dash" },
};

export function outcomeOf(conversion) {
  if (conversion.error?.type === "urn:unonnx:model-refused") return "refused";
  if (conversion.method === "layer_by_layer") return "by_layers";
  return conversion.verdict ?? conversion.status;
}

export function badge(outcome, text) {
  const { label, tone, symbol } = OUTCOMES[outcome];
  return el(`span.badge.${tone}`, symbol ? icon(symbol) : el("span.dot"), text ?? label);
}
