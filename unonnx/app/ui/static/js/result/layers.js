// The error that each step adds, on a logarithmic scale.

import { el, fill, svg } from "../dom.js";
import { figure } from "../format.js";
import { placeLink } from "../source/places.js";
import { badge } from "../widgets/badges.js";
import { card, chooser } from "../widgets/layout.js";
import { emptyState } from "../widgets/states.js";

const TITLE = "Error by layer";
const MAX_GRID_LINES = 5;
// In percent from the top. Steps without any error have a row of their own, below the scale.
const [TOP, BOTTOM, ZERO] = [4, 82, 96];

export function layersCard(id, report) {
  if (!report.input_sets.length) return null;
  const runs = report.input_sets.filter((run) => run.layers.length);
  if (!runs.length) {
    const text = "Layers are measured when outputs differ, or when you ask for it in the options.";
    return card(TITLE, emptyState("Not measured", text));
  }
  const { shown, menu } = chooser("Input set", runs, {
    nameOf: (run) => run.name,
    view: (run) => plot(id, run.layers),
    first: runs.find((run) => run.name === report.divergence?.input_set),
  });
  return card(TITLE, shown, menu);
}

function plot(id, layers) {
  const scale = logScale(layers.map((layer) => layer.rms_relative));
  const position = (index) => ({
    cx: `${(100 * (index + 0.5)) / layers.length}%`,
    cy: `${scale.heightOf(layers[index])}%`,
  });
  const radius = layers.length > 200 ? 2 : 3.5;
  const points = layers.map(({ verdict }, index) =>
    svg(`circle.${verdict}`, { ...position(index), r: verdict === "match" ? radius : 4.5 }),
  );
  const ring = svg("g");
  const readout = el("div.readout");
  let selected;

  function select(index) {
    selected = Math.max(0, Math.min(layers.length - 1, index));
    const layer = layers[selected];
    fill(ring, svg("circle.ring", { ...position(selected), r: 8 }));
    fill(readout, describe(id, layer));
    area.ariaValueNow = selected + 1;
    area.ariaValueText = `${layer.module || layer.node}: ${figure(layer.rms_relative)}`;
  }

  function onclick(event) {
    const distances = points.map((point) => {
      const { x, y, width } = point.getBoundingClientRect();
      return Math.hypot(x + width / 2 - event.clientX, y + width / 2 - event.clientY);
    });
    select(indexOfLargest(distances.map((distance) => -distance)));
  }

  function onkeydown(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (step === undefined) return;
    event.preventDefault();
    select(selected + step);
  }

  const slider = { role: "slider", tabindex: 0, "aria-label": "Step", onclick, onkeydown };
  const area = el(
    "div.layer-plot",
    { ...slider, "aria-valuemin": 1, "aria-valuemax": layers.length },
    svg("svg", { "aria-hidden": "true" }, scale.grid.map(gridLine), points, ring),
  );
  select(mostNotable(layers));
  const caption = "RMS relative error that each step adds, in graph order. Pick a point to see it.";
  return el("figure", area, readout, el("figcaption.hint", caption));
}

function logScale(errors) {
  const exponents = errors.filter((error) => error > 0).map(Math.log10);
  if (!exponents.length) exponents.push(-7);
  const lowest = Math.floor(exponents.reduce((a, b) => Math.min(a, b)));
  const span = Math.floor(exponents.reduce((a, b) => Math.max(a, b))) + 1 - lowest;
  const stride = Math.ceil(span / (MAX_GRID_LINES - 1));
  const gaps = Math.ceil(span / stride);
  const at = (exponent) => BOTTOM - ((BOTTOM - TOP) * (exponent - lowest)) / (gaps * stride);
  const marks = Array.from({ length: gaps + 1 }, (_, index) => lowest + index * stride);
  return {
    grid: [["0", ZERO], ...marks.map((exponent) => [figure(10 ** exponent), at(exponent)])],
    heightOf({ rms_relative: error, verdict }) {
      if (error > 0) return at(Math.log10(error));
      // A wrong shape or a NaN has no figure, and is as bad as it gets.
      return verdict === "match" ? ZERO : TOP;
    },
  };
}

function gridLine([label, height]) {
  const y = `${height}%`;
  return [svg("line", { x1: 0, x2: "100%", y1: y, y2: y }), svg("text", { x: -8, y }, label)];
}

function mostNotable(layers) {
  const firstWrong = layers.findIndex((layer) => layer.verdict === "mismatch");
  if (firstWrong >= 0) return firstWrong;
  return indexOfLargest(layers.map((layer) => layer.rms_relative ?? 0));
}

function indexOfLargest(numbers) {
  return numbers.reduce((best, number, index) => (number > numbers[best] ? index : best), 0);
}

function describe(id, layer) {
  return [
    el("div", el("strong", layer.module || layer.operator), el("div.hint", layer.node)),
    badge(layer.verdict, figure(layer.rms_relative)),
    placeLink(id, layer),
  ];
}
