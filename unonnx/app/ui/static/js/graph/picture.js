// One level as elements: buttons for its steps, over a drawing of its edges.

import { el, svg } from "../dom.js";
import { figure } from "../format.js";
import { icon } from "../widgets/icons.js";
import { arrange, titleOf } from "./layout.js";

// Errors between these powers of ten go from no colour to the full one.
const [FAINTEST, STRONGEST] = [-7, -1];
const MOST_LISTED = 8;

/** The `element` with its `width` and `height`, and the button of each step in `buttons`. */
export function picture(level, onClick) {
  const { boxes, edges, width, height } = arrange(level);
  const buttons = new Map();

  function box({ step, port, x, y, width, height }) {
    const style = pixels({ left: x - width / 2, top: y - height / 2, width, height });
    if (port) return el("span.port", { style, title: port }, titleOf({ name: port }));
    buttons.set(
      step,
      stepButton(step, style, () => onClick(step)),
    );
    return buttons.get(step);
  }

  const arrow = { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, orient: "auto" };
  const drawing = svg(
    "svg.edges",
    { width, height, "aria-hidden": "true" },
    svg(
      "marker",
      { ...arrow, markerWidth: 6, markerHeight: 6 },
      svg("path", { d: "M0 0L8 4L0 8z" }),
    ),
    edges.map(({ points }) => svg("path.edge", { d: curve(points) })),
    edges.filter(({ text }) => text).map(edgeLabel),
  );
  const element = el("div.picture", { style: pixels({ width, height }) }, drawing, boxes.map(box));
  return { element, buttons, width, height };
}

function stepButton(step, place, onclick) {
  const { name, type, count, inside, error, differs } = step;
  const heat = error > 0 ? (Math.log10(error) - FAINTEST) / (STRONGEST - FAINTEST) : 0;
  const style = { ...place, "--heat": `${Math.round(100 * Math.max(0, Math.min(1, heat)))}%` };
  const label = [name, type, count && `× ${count}`, differs && "differs"].filter(Boolean).join(" ");
  const button = el(
    "button.step",
    { type: "button", tabindex: -1, style, onclick, "aria-label": label, title: tooltip(step) },
    el("span", el("strong", titleOf(step)), name && el("small", type)),
    count && el("span.count", `× ${count}`),
    inside && icon("chevron"),
  );
  button.classList.toggle("opens", Boolean(inside));
  button.classList.toggle("repeated", Boolean(count));
  button.classList.toggle("differs", Boolean(differs));
  return button;
}

function tooltip({ name, type, nodes = [], error }) {
  const measured = error === undefined ? [] : [`RMS relative error ${figure(error)}`];
  return [`${name ?? ""} ${type}`.trim(), ...measured, ...some(nodes)].join("\n");
}

function edgeLabel({ x, y, text, types }) {
  return svg("text", { x, y }, svg("title", some(types).join("\n")), text);
}

function some(lines) {
  const more = lines.length - MOST_LISTED;
  return more > 0 ? [...lines.slice(0, MOST_LISTED), `and ${more} more`] : lines;
}

/** Through the middles of the segments, with the corners as control points. */
function curve(points) {
  const at = ({ x, y }) => `${x} ${y}`;
  const bends = points.slice(1, -1).map((corner, index) => {
    const next = points[index + 2];
    return `Q${at(corner)} ${at({ x: (corner.x + next.x) / 2, y: (corner.y + next.y) / 2 })}`;
  });
  return `M${at(points[0])}${bends.join("")}L${at(points.at(-1))}`;
}

function pixels(lengths) {
  return Object.fromEntries(Object.entries(lengths).map(([name, value]) => [name, `${value}px`]));
}
