// Finds the steps that a line of the source or a layer of the report is about.

import { pathTo } from "./levels.js";

const holds = ({ lines }, line) => lines?.[0] <= line && line <= lines[1];

/**
 * What to show for a line: a `level`, and the `steps` of it that are on that line. A class may
 * serve several modules, and then the one nearest to the `present` level is meant.
 */
export function atLine({ top, steps }, line, present) {
  // A loop or a part only borrows the line of a step inside it.
  const isOwn = (step) => !step.inside || (step.inside.line !== line && !step.inside.isPart);
  const on = steps.filter(
    (step) => (holds(step, line) && isOwn(step)) || step.skipped?.includes(line),
  );
  const opened = steps.filter(({ inside }) => inside?.line === line).map(({ inside }) => inside);
  const levels = on.length ? on.map((step) => step.level) : top.line === line ? [top] : opened;
  const level = nearest(levels, present);
  return level && { level, steps: on.filter((step) => step.level === level) };
}

function nearest(levels, present) {
  const around = new Set(pathTo(present));
  const closeness = (level) =>
    level === present ? Infinity : pathTo(level).filter((step) => around.has(step)).length;
  return levels.reduce((a, b) => (closeness(b) > closeness(a) ? b : a), levels[0]);
}

/**
 * Gives each step the worst `error` that the report measured in it, and `differs` if that is a
 * mismatch. Returns the step that diverges.
 */
export function markErrors({ steps }, { input_sets: runs, divergence }) {
  const run = runs.find(({ name }) => name === divergence?.input_set);
  const layers = (run ? [run] : runs).flatMap((each) => each.layers);
  if (!layers.length && !divergence) return undefined;
  const byNode = new Map();
  for (const step of steps) {
    for (const node of step.nodes ?? []) byNode.set(node, [...(byNode.get(node) ?? []), step]);
  }
  // Of the steps that make up one ONNX node, the last gives its value.
  const stepOf = ({ node, line }) => {
    const known = byNode.get(node) ?? [];
    return known.findLast((step) => holds(step, line)) ?? known.at(-1);
  };

  function mark(step, error, differs) {
    for (const each of step ? [...pathTo(step.level), step] : []) {
      each.error = Math.max(each.error ?? 0, error ?? 0);
      each.differs ||= differs;
    }
  }

  for (const layer of layers) mark(stepOf(layer), layer.rms_relative, layer.verdict === "mismatch");
  const diverging = divergence ? stepOf(divergence) : undefined;
  mark(diverging, 0, true);
  return diverging;
}
