// A report's next step in the words of this page, followed by the controls that it speaks of.

const OWN_MACHINE = "download the bundle and run unonnx validate on your own machine";
const REPORT = "Please report it, with report.json.";

const ADVICE = {
  validate: () => ["To prove it, convert again with validation on.", "validate"],
  fill_in_functions: () => [
    "Download the bundle and write the functions that are listed below, or define them in ONNX.",
    "functions",
  ],
  install_rust: () => [
    `The server can't build Rust. Tell its operator, or ${OWN_MACHINE}.`,
    "target",
  ],
  install_torch: () => [
    `The server can't run PyTorch. Tell its operator, or ${OWN_MACHINE}.`,
    "target",
  ],
  give_inputs: () => ["Convert again with real inputs, or with axis sizes.", "inputs", "dims"],
  give_supported_inputs: () => [
    "Convert again with inputs that meet the condition, or for the other target.",
    "inputs",
    "target",
  ],
  raise_run_timeout: ({ seconds }) => [
    `Convert again with real inputs, or with a run timeout above ${seconds} seconds.`,
    "inputs",
    "run_timeout",
  ],
  free_disk: () => [`The server's disk was full. Convert again later, or ${OWN_MACHINE}.`, ""],
  add_memory: () => [
    `The server has too little memory. Use smaller inputs, or ${OWN_MACHINE}.`,
    "inputs",
    "dims",
  ],
  retry: () => ["The server was interrupted. Convert again.", ""],
  fix_source: ({ file, line }, { simplify }) => [
    `Don't use the bundle as it is. Convert again ${simplify ? "without Simplify, or " : ""}for ` +
      `the other target, or correct the code${file ? ` at ${file}` : ""}${line ? `:${line}` : ""}. ` +
      REPORT,
    ...(simplify ? ["simplify"] : []),
    "target",
  ],
  loosen_tolerance: () => [
    "Every layer is right, but the outputs miss the tolerances that you set. Use the bundle only " +
      "if you can accept these errors. To prove it, widen the tolerances or leave them empty.",
    "rtol",
  ],
  use_full_precision: () => [
    "Every layer is right, but float16 weights move the outputs too far. Use the bundle only if " +
      "you can accept these errors, or convert again with full precision.",
    "precision",
  ],
  check_yourself: () => [
    "Judge the bundle by your own measure, such as accuracy on your data.",
    "inputs",
  ],
  report_bug: () => [`This is a fault in unonnx. ${REPORT}`, "target"],
};
// Older reports have no next step.
const BY_VERDICT = { mismatch: "fix_source", inconclusive: "give_inputs" };

export function advice({ next_step: step, verdict, method, divergence, options, update }) {
  if (update && step?.action === "fix_source") return [`Don't use the new file. ${REPORT}`, ""];
  if (method === "layer_by_layer") {
    const text = "The bundle can be used. If exact outputs matter, compare it on your own data.";
    return [text, "inputs"];
  }
  const known = ADVICE[step?.action ?? BY_VERDICT[verdict]];
  if (known) return known(step ?? divergence ?? {}, options);
  return verdict === "match" ? [] : ["Convert again once the cause is gone.", ""];
}
