// The stages of a job, in their order.

const always = () => true;
const rarely = () => false;
const validates = ({ options }) => options.validate;
const compiles = (conversion) => validates(conversion) && conversion.target === "burn";
const measuresLayers = (conversion) => validates(conversion) && conversion.options.layers;

// Each has its name in the API, its label, and whether a conversion is expected to go through it.
const STAGES = [
  ["queued", "Waiting for a worker", always],
  ["unpack", "Unpacking the archive", ({ name }) => /\.(zip|tar|t?gz|bz2|xz)$/i.test(name)],
  ["generate", "Generating source and weights", ({ kind }) => kind !== "update"],
  ["update", "Writing the new model", ({ kind }) => kind === "update"],
  ["reference", "Running the original model", validates],
  ["dependencies", "Building Burn (minutes, the first time only)", compiles],
  ["compile", "Compiling the crate", compiles],
  ["run", "Running the generated code", validates],
  ["compare", "Comparing outputs", validates],
  ["layers", "Comparing layer by layer", measuresLayers],
  ["regenerate", "Trying again without a fusion", rarely],
  ["store", "Storing the bundle", always],
];

export function stageLabel(stage) {
  return STAGES.find(([name]) => name === stage)?.[1] ?? stage;
}

/** The names of the stages to list, given those that were `seen`, the present one included. */
export function stagesOf(conversion, seen) {
  const listed = STAGES.filter(([name, , isExpected]) => seen.has(name) || isExpected(conversion));
  let names = listed.map(([name]) => name);
  // A worker without a cached build of Burn makes one before it opens the model.
  if (!seen.has("generate") && !seen.has("update") && seen.has("dependencies")) {
    names = ["queued", "dependencies", ...names];
  }
  return [...new Set([...names, ...seen])];
}
