// What an ONNX file is and refers to. Its weights aren't read.

import { NotProtobuf, Wire } from "./protobuf.js";

// From onnx.proto. A field that is named after a message holds one.
const MESSAGES = {
  model: { 7: "graph", 25: "function" },
  function: { 1: "name", 7: "node", 10: "domain", 11: "attribute" },
  graph: { 1: "node", 5: "tensor", 15: "sparse" },
  node: { 4: "name", 5: "attribute", 7: "domain" },
  attribute: { 5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse" },
  sparse: { 1: "tensor", 2: "tensor" },
  tensor: { 13: "entry", 14: "storage" },
};
const EXTERNAL = 1;

/** A content as `examine` gives it, or null if the file is no message of ONNX. */
export async function readOnnx(file) {
  const wire = new Wire(file);
  try {
    const top = await firstOf(wire, wire.whole, { 1: "first", 2: "second", 7: "body", 8: "name" });
    const isNumber = (field) => field?.integer !== undefined;
    // A tensor has its type where the others have text, and a function its name for a version.
    if (isNumber(top.second)) return { kind: "tensor", name: await wire.text(top.name) };
    if (!top.body || isNumber(top.body)) return null;
    const isFunction = top.first && !isNumber(top.first);
    const found = await references(wire, isFunction ? "function" : "model");
    const { inputs, hasOutputs } = isFunction ? {} : await signature(wire, top.body);
    const isLibrary = !hasOutputs && found.defines.size > 0;
    return { kind: isLibrary ? "functions" : "model", inputs, ...found };
  } catch (error) {
    if (error instanceof NotProtobuf) return null;
    throw error;
  }
}

async function firstOf(wire, message, names) {
  return byName(await wire.fields(message, names));
}

function byName(fields) {
  return Object.fromEntries(fields.toReversed().map((field) => [field.name, field]));
}

/** The `locations` of its external data, the operators that it `calls` and those it `defines`. */
async function references(wire, kind) {
  const found = { locations: new Set(), calls: new Set(), defines: new Set() };
  const pending = [{ name: kind, ...wire.whole }];
  while (pending.length) {
    const message = pending.pop();
    const fields = await wire.fields(message, MESSAGES[message.name]);
    for (const field of fields.toReversed()) if (field.name in MESSAGES) pending.push(field);
    const { name, domain, storage } = byName(fields);
    if (storage?.integer === EXTERNAL) found.locations.add(await locationOf(wire, fields));
    if (message.name === "function" || domain?.stop > domain?.start) {
      const operator = `${await wire.text(domain)}::${await wire.text(name)}`;
      found[message.name === "node" ? "calls" : "defines"].add(operator);
    }
  }
  return found;
}

async function locationOf(wire, tensorFields) {
  for (const entry of tensorFields) {
    const { key, value } = await firstOf(wire, entry, { 1: "key", 2: "value" });
    if ((await wire.text(key)) === "location") return wire.text(value);
  }
  return "";
}

/** Old files list their weights among the inputs. */
async function signature(wire, graph) {
  const names = { input: new Set(), weight: new Set(), output: new Set() };
  for (const field of await wire.fields(graph, { 5: "weight", 11: "input", 12: "output" })) {
    const { name } = await firstOf(wire, field, { [field.name === "weight" ? 8 : 1]: "name" });
    names[field.name].add(await wire.text(name));
  }
  const inputs = [...names.input].filter((name) => !names.weight.has(name));
  return { inputs, hasOutputs: names.output.size > 0 };
}
