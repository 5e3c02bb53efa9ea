// A report's next step, in the words of this page.

const OWN_MACHINE = "download the bundle and run unonnx validate on your own machine";

const ADVICE = {
  validate: () => "To prove it, convert again with validation on, under Options.",
  fill_in_functions: () => "Download the bundle and write the functions that are listed below.",
  install_rust: () => `The server can't build Rust. Tell its operator, or ${OWN_MACHINE}.`,
  install_torch: () => `The server can't run PyTorch. Tell its operator, or ${OWN_MACHINE}.`,
  give_inputs: () => "Convert again with a file of real inputs, or set Axis sizes under Options.",
  give_supported_inputs: () =>
    "Convert again with a file of inputs that meet the condition, or for the other target.",
  raise_run_timeout: ({ seconds }) =>
    `Convert again with a file of real inputs, or with a Run timeout above ${seconds} seconds, ` +
    "under Options.",
  free_disk: () => `The server's disk was full. Convert again later, or ${OWN_MACHINE}.`,
  add_memory: () => `The server has too little memory. Use smaller inputs, or ${OWN_MACHINE}.`,
  retry: () => "The server was interrupted. Convert again.",
  fix_source: ({ file, line }) =>
    `Don't use the code as it is. Start at ${[file, line].filter(Boolean).join(":")}.`,
  loosen_tolerance: () => "Convert again with wider tolerances, or with none, under Options.",
  use_full_precision: () => "Convert again with full precision, under Options.",
  check_yourself: () => "Judge the bundle by your own measure, such as accuracy on your data.",
  report_bug: () => "This is a fault in unonnx. Please report it, with report.json.",
};

/** Older reports have no next step. */
export function advice({ next_step }) {
  return next_step ? ADVICE[next_step.action]?.(next_step) : undefined;
}
