// How many elements of an output are off by how much.

import { el } from "../dom.js";
import { compact, count, figure, sum } from "../format.js";
import { card, chooser } from "../widgets/layout.js";
import { allOutputs } from "./outputs.js";

const MAX_BARS = 9;

export function histogramCard(report) {
  const outputs = allOutputs(report).filter(({ errors }) =>
    errors?.histogram.some((bucket) => bucket.count),
  );
  if (!outputs.length) return null;
  const worst = outputs.reduce((a, b) => (b.errors.max_absolute > a.errors.max_absolute ? b : a));
  const { shown, menu } = chooser("Output", outputs, {
    nameOf: ({ name, inputSet }) => `${name} · ${inputSet}`,
    view: histogram,
    first: worst,
  });
  return card("Error histogram", shown, menu);
}

function histogram({ name, errors }) {
  const buckets = withSmallestMerged(errors.histogram);
  const tallest = Math.max(...buckets.map((bucket) => bucket.count));
  return el(
    "figure",
    el(
      "ol.histogram",
      buckets.map((bucket) => bar(bucket, tallest)),
    ),
    el("figcaption.hint", `Elements of ${name}, by their absolute error.`),
  );
}

function withSmallestMerged([exact, ...decades]) {
  const merged = decades.splice(0, decades.length - MAX_BARS + 2);
  if (!merged.length) return [exact, ...decades];
  const total = sum(merged.map((bucket) => bucket.count));
  return [exact, { up_to: merged.at(-1).up_to, count: total }, ...decades];
}

function bar(bucket, tallest) {
  const range = bucket.up_to === 0 ? "exact" : `≤${figure(bucket.up_to)}`;
  const length = bucket.count ? `max(2px, ${(100 * bucket.count) / tallest}%)` : "0";
  const style = { "--length": length };
  return el(
    "li",
    { title: `${count(bucket.count, "element")}: ${range}` },
    el("div.bar-space", el("div.bar", { style }, el("span", compact(bucket.count)))),
    el("span.bar-label", range),
  );
}
