// What a file is to the chosen model. A role is the form field that the file is sent in.

import { dataOf, folderOf, nameOf } from "./pairing.js";

const RESULT_NAME = /output|expected/i;
// What ONNX's model zoo ships beside a model. The server validates on it.
const EXAMPLE = /^test_data_set_\d+\/(input|output)_\d+\.pb$/;

/** The entries that can be converted. A model that only defines another's operators can't. */
export function modelsAmong(entries) {
  const models = entries.filter(({ role, content }) => (role ?? content.kind) === "model");
  return models.filter((entry) => entry.role || !models.some((other) => serves(entry, other)));
}

/** Whether the entry defines an operator that the model calls and doesn't define. */
export function serves({ content }, model) {
  const { calls, defines } = model.content;
  return [...(content.defines ?? [])].some((name) => calls?.has(name) && !defines.has(name));
}

/**
 * `uses` has each `entry`, with a `role` and the `name` to send it by, or else `why` it isn't sent.
 * `missing` has the locations of the data that the model lacks.
 */
export function plan(entries, model) {
  const models = modelsAmong(entries);
  const data = model ? [...dataOf(model, entries)] : [];
  const locations = new Map(data.map(([location, entry]) => [entry, location]));
  const othersData = new Set(
    models.flatMap((other) => (other === model ? [] : [...dataOf(other, entries).values()])),
  );
  const isAlone = entries.filter(({ content }) => content.kind === "tensor").length === 1;

  function useOf(entry) {
    if (entry === model) return { role: "model" };
    if (locations.has(entry)) return { role: "data", name: locations.get(entry), isFixed: true };
    if (models.includes(entry)) return { why: "Another model" };
    if (entry.role === "none") return { why: "Left out" };
    if (entry.role === "data" && model) return { role: "data", name: pathFrom(model, entry) };
    if (entry.role) return { role: entry.role };
    if (!model) return { why: "Waits for a model" };
    if (othersData.has(entry)) return { why: "Another model's data", isFixed: true };
    if (!isNear(entry, model, models)) return { why: "In another model's folder" };
    if (EXAMPLE.test(pathFrom(model, entry)) && entry.content.kind === "tensor") {
      return { role: "data", name: pathFrom(model, entry), isFixed: true };
    }
    return byContent(entry, model, isAlone);
  }

  return {
    models,
    uses: entries.map((entry) => ({ entry, name: nameOf(entry.path), ...useOf(entry) })),
    missing: data.filter(([, entry]) => !entry).map(([location]) => location),
  };
}

function pathFrom(model, { path }) {
  const folder = folderOf(model.path);
  return path.startsWith(folder) ? path.slice(folder.length) : path;
}

/** Whether no other model lies closer to it. */
function isNear(entry, model, models) {
  const around = models.map(({ path }) => folderOf(path)).filter((at) => entry.path.startsWith(at));
  const own = folderOf(model.path);
  return entry.isLoose || around.every((folder) => own.startsWith(folder));
}

function byContent(entry, model, isAlone) {
  const { kind, names, defines } = entry.content;
  // Unknown for a model that is packed, or is on the server.
  const { inputs, calls } = model.content;
  const asInputs = (fits, why) => (fits ? { role: "inputs" } : { why });
  switch (kind) {
    case "model":
    case "functions": {
      // Functions in text aren't looked into.
      const isCalled = !calls || [...(defines ?? calls)].some((name) => calls.has(name));
      return isCalled ? { role: "functions" } : { why: "The model calls none of its functions" };
    }
    case "arrays":
    case "safetensors":
      if (!inputs) return asInputs(kind === "arrays", "It may hold weights");
      return asInputs(
        names.some((name) => inputs.includes(name)),
        `No tensor in it is named after an input (${inputs.slice(0, 3).join(", ")})`,
      );
    case "tensor":
      return asInputs(isInput(entry, inputs, isAlone), "It isn't named after an input");
    case "checkpoint":
      return { why: "A PyTorch checkpoint" };
    default:
      return { why: "The model doesn't refer to it" };
  }
}

function isInput({ path, content }, inputs, isAlone) {
  const stem = nameOf(path).replace(/\.\w+$/, "");
  const plain = (name) => name.replace(/[^\p{L}\p{N}]/gu, "_");
  const isNamed = (input) => input === content.name || plain(input) === plain(stem);
  if (inputs?.some(isNamed) || /^input_\d+$/.test(stem)) return true;
  const isNameless = /\.npy$/i.test(path) && !RESULT_NAME.test(stem);
  return isNameless && isAlone && (inputs?.length ?? 1) === 1;
}
