// The graph's pane. It shows one level at a time, so a large model is as quick as a small one.

import { el, fill } from "../dom.js";
import { figure } from "../format.js";
import { iconButton } from "../widgets/buttons.js";
import { atLine, markErrors } from "./findings.js";
import { titleOf } from "./layout.js";
import { levelsOf, pathTo } from "./levels.js";
import { picture } from "./picture.js";

const [SMALLEST, SMALLEST_AT_FIRST, LARGEST] = [0.15, 0.7, 2];
const ZOOM_STEP = 1.25;
const KEYS =
  "Up and Down move between the steps. Enter or Right opens one, and Escape or Left goes back.";

/** `onLines` hears of the first and last line of what the user picks. */
export function graphView(document, report, onLines) {
  const graph = levelsOf(document);
  const diverging = markErrors(graph, report);
  const trail = el("nav.trail", { "aria-label": "Open modules" });
  const group = { role: "group", "aria-label": "Steps", "aria-description": KEYS };
  const canvas = el("div.canvas", { ...group, tabindex: -1, onkeydown });
  const readout = el("p.graph-readout.hint", { role: "status" });
  let [level, shown, current, zoom] = [null, null, null, 1];

  function show(next, marked = []) {
    if (next !== level) {
      level = next;
      shown = picture(level, pick);
      fill(canvas, shown.element);
      fill(trail, crumb("Model", graph.top), pathTo(level).map(stepCrumb));
      zoomTo(Math.max(SMALLEST_AT_FIRST, Math.min(1, canvas.clientWidth / shown.width)));
      canvas.scrollTo((canvas.scrollWidth - canvas.clientWidth) / 2, 0);
      trail.scrollLeft = trail.scrollWidth;
    }
    current = marked.at(-1) ?? null;
    for (const [step, button] of shown.buttons) {
      button.ariaCurrent = marked.includes(step) ? "true" : null;
      button.tabIndex = step === (current ?? level.steps[0]) ? 0 : -1;
    }
    fill(readout, current ? describe(current) : legend(graph));
    reveal(shown.buttons.get(current ?? level.steps[0]));
  }

  /** Scrolls the canvas alone. The page stays where it is. */
  function reveal(button) {
    if (!button) return;
    const [box, view] = [button, canvas].map((element) => element.getBoundingClientRect());
    const offset = (start, stop) =>
      box[start] < view[start] || box[stop] > view[stop]
        ? (box[start] + box[stop] - view[start] - view[stop]) / 2
        : 0;
    canvas.scrollBy(offset("left", "right"), offset("top", "bottom"));
  }

  function go(next, step) {
    show(next, step ? [step] : []);
    (shown.buttons.get(step ?? next.steps[0]) ?? canvas).focus({ preventScroll: true });
    const lines = step?.lines ?? (next.line && [next.line, next.line]);
    if (lines) onLines(...lines);
  }

  function pick(step) {
    if (step.inside) go(step.inside);
    else go(level, step);
  }

  function onkeydown(event) {
    const focused = level.steps.findIndex((step) => shown.buttons.get(step) === event.target);
    const move = (to) => go(level, level.steps[Math.max(0, Math.min(level.steps.length - 1, to))]);
    const back = () => level.opener && go(level.opener.level, level.opener);
    const action = {
      ArrowDown: () => move(current ? focused + 1 : focused),
      ArrowUp: () => move(focused - 1),
      Home: () => move(0),
      End: () => move(Infinity),
      ArrowRight: () => focused >= 0 && pick(level.steps[focused]),
      ArrowLeft: back,
      Escape: back,
      "+": () => zoomTo(zoom * ZOOM_STEP),
      "-": () => zoomTo(zoom / ZOOM_STEP),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  /** The middle of the view stays in place. */
  function zoomTo(wanted) {
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = canvas;
    const factor = Math.max(SMALLEST, Math.min(LARGEST, wanted)) / zoom;
    shown.element.style.zoom = zoom *= factor;
    const kept = (start, length) => (start + length / 2) * factor - length / 2;
    canvas.scrollTo(kept(scrollLeft, clientWidth), kept(scrollTop, clientHeight));
  }

  function fit() {
    zoomTo(Math.min(1, canvas.clientWidth / shown.width, canvas.clientHeight / shown.height));
  }

  function crumb(label, target) {
    const onclick = () => go(target, pathTo(level)[pathTo(target).length]);
    const state = { "aria-current": target === level && "location" };
    return el("button", { type: "button", onclick, ...state }, label);
  }

  function stepCrumb(step) {
    return crumb(titleOf(step) + (step.count ? ` × ${step.count}` : ""), step.inside);
  }

  const zoomButtons = el(
    "div.zoom",
    iconButton("plus", "Zoom in", () => zoomTo(zoom * ZOOM_STEP)),
    iconButton("dash", "Zoom out", () => zoomTo(zoom / ZOOM_STEP)),
    iconButton("fit", "Show it whole", fit),
  );
  return {
    element: el("div.graph", trail, el("div.canvas-frame", canvas, zoomButtons), readout),
    /** Call once the element is in the page, where its width is known. */
    start: () => (diverging ? show(diverging.level, [diverging]) : show(graph.top)),
    showLine(line) {
      const isDivergence = diverging && line === report.divergence.line;
      const found = atLine(graph, line, isDivergence ? diverging.level : level);
      show(found?.level ?? level, found?.steps);
    },
  };
}

function describe({ type, nodes = [], error, differs, outputs, level }) {
  const more = nodes.length > 1 ? `, and ${nodes.length - 1} like it` : "";
  const facts = [
    outputs.length > 0 && level.values[outputs[0]],
    error !== undefined && `error ${figure(error)}${differs ? ", beyond tolerance" : ""}`,
    nodes[0] && nodes[0] + more,
  ];
  return [el("strong", type), " ", facts.filter(Boolean).join(" · ")];
}

function legend({ steps }) {
  const isMeasured = steps.some(({ error }) => error !== undefined);
  return `Pick a step to see its line.${isMeasured ? " Colour shows the error that it adds." : ""}`;
}
