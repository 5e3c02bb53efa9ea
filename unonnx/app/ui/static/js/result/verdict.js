// The verdict, the download, and where a mismatch begins.

import { conversionUrl, fileUrl } from "../api/http.js";
import { banner } from "../conversion/banner.js";
import { el } from "../dom.js";
import { bytes, compact, downloadStem, figure, integer, sum, targetName } from "../format.js";
import { placeHref } from "../source/places.js";
import { downloadLink } from "../widgets/buttons.js";
import { facts } from "../widgets/layout.js";
import { advice } from "./advice.js";

export function verdictBanner(conversion, report) {
  const { reason, divergence } = report;
  const hasLine = divergence && conversion.kind !== "update";
  const actions = [
    hasLine &&
      el(
        "a.button.primary.large",
        { href: placeHref(conversion.id, divergence) },
        "Go to the line that diverges",
      ),
    bundleLink(conversion, hasLine ? "a.button.large" : "a.button.primary.large"),
  ];
  const footer = divergence ? firstDifference(divergence) : figures(report);
  const words = { headline: headline(report), reason, next: advice(report) };
  return banner(conversion, { ...words, actions, footer });
}

function headline({ verdict, target, method, update }) {
  const source = `${targetName(target)} code`;
  const [code, other] = update ? ["The new ONNX file", source] : [`The ${source}`, "original"];
  if (method === "layer_by_layer") return `${code} matches layer by layer, but its outputs differ`;
  return {
    match: `${code} matches the ${other}`,
    mismatch: `${code} does not match the ${other}`,
    inconclusive: `${code} ran, but a match is not proved`,
    not_run: `${code} is written, but was not checked`,
  }[verdict];
}

function bundleLink(conversion, selector) {
  const { id, kind, files } = conversion;
  const whole = {
    url: conversionUrl(id, "bundle.zip"),
    name: `${downloadStem(conversion)}.zip`,
    size: sum(files.map((file) => file.size)),
  };
  const [{ path, size }, ...data] = files.filter((file) => file.path !== "report.json");
  const isOneFile = kind === "update" && !data.length;
  const file = isOneFile ? { url: fileUrl(id, path), name: path, size } : whole;
  const label = kind === "update" ? "Download the model" : "Download the bundle";
  return downloadLink(selector, file, label, el("span.size", bytes(file.size)));
}

function firstDifference(divergence) {
  const { node, operator, module, file, line, pass_number, pass_count, reason } = divergence;
  const pass = pass_count > 1 ? `, pass ${pass_number} of ${pass_count}` : "";
  return facts("dl.figures.wordy", [
    ["First node that differs", operator ? `${node} (${operator})` : node],
    ["Module", module],
    ["Line", `${file}:${line}${pass}`],
    ["Its value", reason],
  ]);
}

function figures({ input_sets, parameter_count, operators_before, device, reference }) {
  const outputs = input_sets.flatMap((run) => run.outputs);
  const errors = outputs.map(({ errors }) => errors?.max_absolute).filter((error) => error != null);
  const distances = outputs.map((output) => (output.unrounded ?? output).distance ?? 0);
  const distance = Math.max(0, ...distances);
  return facts("dl.figures", [
    ["Largest error", errors.length && figure(Math.max(...errors))],
    ["Typical error", distance && `${figure(100 * distance)}% of the outputs' spread`],
    ["Parameters", parameter_count !== null && compact(parameter_count)],
    ["ONNX nodes", operators_before && integer(sum(Object.values(operators_before)))],
    ["Checked against", device && reference],
  ]);
}
