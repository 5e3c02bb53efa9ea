// Places the steps and ports of one level, with dagre.

import { Graph, layout } from "../../vendor/dagre/dagre.js";

// In pixels. The font is monospaced, so a text's width is known without laying it out.
const CHARACTER = 7.3;
const LABEL = { character: 6.4, height: 15 };
const [LONGEST_TITLE, LONGEST_LABEL, MOST_PORTS] = [30, 40, 4];

/** `boxes` with a `step` or a `port`, `edges` with `points` and a `label`, and the whole size. */
export function arrange(level) {
  const graph = new Graph().setGraph({ nodesep: 18, ranksep: 30, marginx: 16, marginy: 16 });
  const { inputs, outputs } = portsOf(level);
  const steps = level.steps.map((step) => ({ step, inputs: step.inputs, outputs: step.outputs }));
  const boxes = [...inputs, ...steps, ...outputs];
  const makers = new Map();
  boxes.forEach((box, at) => {
    graph.setNode(String(at), Object.assign(box, sizeOf(box)));
    for (const value of box.outputs) makers.set(value, at);
  });
  const edges = [];
  const labelled = new Set();
  boxes.forEach((box, to) => {
    const read = [...new Set(box.inputs)].filter((value) => makers.has(value));
    for (const [from, values] of Map.groupBy(read, (value) => makers.get(value))) {
      // Once for each value is enough, however many steps read it.
      const label = labelOf(values, level.values, labelled.has(values[0]));
      labelled.add(values[0]);
      edges.push(label);
      graph.setEdge(String(from), String(to), label);
    }
  });
  layout(graph);
  const { width = 0, height = 0 } = graph.graph();
  return { boxes, edges, width, height };
}

export function titleOf({ name, type }) {
  const title = name || type;
  return title.length > LONGEST_TITLE ? `…${title.slice(1 - LONGEST_TITLE)}` : title;
}

function sizeOf({ step, port }) {
  if (port) return { width: titleOf({ name: port }).length * CHARACTER + 24, height: 24 };
  const extras = (step.inside ? 22 : 0) + (step.count ? (2 + `${step.count}`.length) * 8 + 18 : 0);
  const longest = Math.max(titleOf(step).length, Math.min(step.type.length, LONGEST_TITLE));
  return { width: longest * CHARACTER + 26 + extras, height: step.name ? 44 : 32 };
}

function labelOf(values, types, isKnown) {
  const more = values.length > 1 ? ` +${values.length - 1}` : "";
  // The tooltip has it in full. The source shortens the axes' names likewise.
  const whole = types[values[0]].replace(/^float32 |_(size|length)\b/g, "");
  const shape = whole.length > LONGEST_LABEL ? `${whole.slice(0, LONGEST_LABEL - 1)}…` : whole;
  const text = isKnown ? "" : shape + more;
  const size = text ? { width: text.length * LABEL.character, height: LABEL.height } : {};
  return { text, types: values.map((value) => types[value]), labelpos: "c", ...size };
}

/** Where there are many, as with a decoder's cache, those of the same steps share a box. */
function portsOf({ steps, inputs, outputs }) {
  function grouped(ports, side, fallback) {
    const touching = new Map(ports.map(({ value }) => [value, ""]));
    steps.forEach((step, at) => {
      for (const value of step[side]) touching.set(value, `${touching.get(value)} ${at}`);
    });
    const keyOf = (port, at) => (ports.length > MOST_PORTS ? touching.get(port.value) : at);
    const groups = [...Map.groupBy(ports, keyOf).values()];
    const rest = groups.splice(4 * MOST_PORTS).flat();
    return [...groups, ...(rest.length ? [rest] : [])].map((group) => ({
      port: (group[0].name || fallback) + (group.length > 1 ? ` +${group.length - 1}` : ""),
      values: group.map(({ value }) => value),
    }));
  }

  const source = ({ port, values }) => ({ port, inputs: [], outputs: values });
  const sink = ({ port, values }) => ({ port, inputs: values, outputs: [] });
  return {
    inputs: grouped(inputs, "inputs", "in").map(source),
    outputs: grouped(outputs, "outputs", "out").map(sink),
  };
}
