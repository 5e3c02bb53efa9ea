// The bundle's graph.json as a tree of levels, each small enough to be laid out at once.
//
// A level has `steps`, ports (`inputs`, `outputs`), the types of its `values`, and the step that
// opens it as its `opener`. A step has its `level`, and its `inside` if it opens.

import { integer } from "../format.js";

const MOST_STEPS = 120;
const MOST_PARTS = 24;
// The time of a layout grows with the number of rows that the edges pass.
const MOST_ROWS_PASSED = 1000;

/** The `top` level, and all `steps`, with an opener before those inside it. */
export function levelsOf({ modules }) {
  for (const module of modules) {
    foldLists(module);
    for (const step of module.steps) step.inside = modules[step.module];
  }
  const levels = [modules[0]];
  const steps = [];
  for (const level of levels) {
    level.steps = isSmall(level) ? level.steps : partsOf(level);
    for (const step of level.steps) {
      skipWrappers(step);
      step.level = level;
      steps.push(step);
      if (step.inside) levels.push(Object.assign(step.inside, { opener: step }));
    }
  }
  return { top: modules[0], steps };
}

/** Packing and unpacking lists computes nothing, and a decoder's cache would bury its layers. */
function foldLists(module) {
  const results = new Set(module.outputs.map(({ value }) => value));
  const [makers, packed] = [new Map(), new Map()];
  module.steps = module.steps.filter((step) => {
    step.inputs = step.inputs.flatMap((value) => packed.get(value) ?? value);
    const maker =
      step.type === "list_item" && step.inputs.length === 1 && makers.get(step.inputs[0]);
    const isPacking = step.type === "make_list" && !results.has(step.outputs[0]);
    if (isPacking) packed.set(step.outputs[0], step.inputs);
    else for (const value of step.outputs) makers.set(value, maker || step);
    if (maker) maker.outputs.push(...step.outputs);
    return !(maker || isPacking);
  });
}

/** A module that only calls one other is drawn as that one, so that a repeat shows from outside. */
function skipWrappers(step) {
  const isModule = ({ name, inside }) => name && inside;
  const isWrapper = ({ count, inside: { steps } }) => !count && steps.length === 1;
  while (isModule(step) && isWrapper(step) && isModule(step.inside.steps[0])) {
    const [{ name, type, inside, count, lines }] = step.inside.steps;
    const skipped = [...(step.skipped ?? []), step.inside.line, ...(lines ?? [])];
    Object.assign(step, { name: `${step.name}.${name}`, type, inside, count, skipped });
  }
}

function isSmall({ steps }) {
  if (steps.length > MOST_STEPS) return false;
  const madeAt = new Map();
  let rowsPassed = 0;
  steps.forEach(({ inputs, outputs }, row) => {
    for (const from of new Set(inputs.map((value) => madeAt.get(value) ?? -1))) {
      rowsPassed += row - from;
    }
    for (const value of outputs) madeAt.set(value, row);
  });
  return rowsPassed <= MOST_ROWS_PASSED;
}

/** Steps that each stand for a stretch of the level's own, in their order. */
function partsOf({ steps, inputs: given, outputs: results, values, line, offset = 0 }) {
  const count = Math.min(MOST_PARTS, Math.max(2, Math.ceil(steps.length / (MOST_STEPS / 2))));
  const size = Math.ceil(steps.length / count);
  const names = new Map([...given, ...results].map(({ name, value }) => [value, name]));
  const ports = (some) => some.map((value) => ({ name: names.get(value) ?? "", value }));
  const lastRead = new Map();
  steps.forEach((step, at) => step.inputs.forEach((value) => lastRead.set(value, at)));
  for (const { value } of results) lastRead.set(value, Infinity);

  return Array.from({ length: Math.ceil(steps.length / size) }, (_, number) => {
    const start = number * size;
    const own = steps.slice(start, start + size);
    const made = new Set(own.flatMap((step) => step.outputs));
    const read = new Set(own.flatMap((step) => step.inputs));
    const inputs = [...read].filter((value) => !made.has(value));
    const outputs = [...made].filter((value) => lastRead.get(value) >= start + size);
    const lines = own.find((step) => step.lines)?.lines;
    const [first, last] = [offset + start + 1, offset + start + own.length];
    const inside = { steps: own, values, inputs: ports(inputs), outputs: ports(outputs) };
    Object.assign(inside, { line: lines?.[0] ?? line, offset: first - 1, isPart: true });
    return { type: `Steps ${integer(first)}–${integer(last)}`, inputs, outputs, lines, inside };
  });
}

/** The steps that lead from the top to a level. */
export function pathTo(level) {
  const path = [];
  for (let step = level.opener; step; step = step.level.opener) path.unshift(step);
  return path;
}
