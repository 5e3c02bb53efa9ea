// The time of one forward pass, beside onnxruntime's.

import { el } from "../dom.js";
import { duration, targetName } from "../format.js";
import { card } from "../widgets/layout.js";

export function latencyCard({ input_sets, target, device }) {
  const runs = input_sets.filter(({ latency }) => latency.bundle !== null);
  if (!runs.length) return null;
  const slowest = Math.max(...runs.flatMap(({ latency }) => Object.values(latency)));

  const row = (name, seconds, kind) => [
    el("span", name),
    el("div", el(`div.bar.${kind}`, { style: { width: `${(100 * seconds) / slowest}%` } })),
    el("span.number", duration(seconds)),
  ];
  const group = ({ name, latency }) => [
    el("h3", name),
    row(targetName(target), latency.bundle, "own"),
    row("onnxruntime", latency.onnxruntime, "other"),
  ];
  const caption =
    `One forward pass on the server (${device}). onnxruntime runs on the CPU, with its ` +
    "optimisations on. A rough guide, not a benchmark.";
  return card("Latency", [el("div.latency", runs.map(group)), el("p.hint", caption)]);
}
