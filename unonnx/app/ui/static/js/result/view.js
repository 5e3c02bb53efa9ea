// The page of a conversion that made a bundle.

import { conversionUrl, getJson } from "../api/http.js";
import { inPageWords } from "../conversion/again.js";
import { uploadsCard } from "../conversion/uploads.js";
import { el } from "../dom.js";
import { sourceBrowser } from "../source/browser.js";
import { placeLink } from "../source/places.js";
import { card, table } from "../widgets/layout.js";
import { notice } from "../widgets/states.js";
import { detailsCard } from "./details.js";
import { histogramCard } from "./histogram.js";
import { latencyCard } from "./latency.js";
import { layersCard } from "./layers.js";
import { outputsCard } from "./outputs.js";
import { readmeCard } from "./readme.js";
import { verdictBanner } from "./verdict.js";

export async function resultView(conversion, context) {
  const { id } = conversion;
  const hasSource = conversion.kind !== "update";
  const report = await getJson(conversionUrl(id, "report"), context.signal);
  const plots = [histogramCard(report), layersCard(hasSource && id, report)].filter(Boolean);
  return [
    verdictBanner(conversion, report),
    report.notes.map((note) => notice("neutral", inPageWords(note))),
    hasSource && [
      customFunctionsCard(id, report.custom_functions ?? []),
      sourceBrowser(conversion, report, context),
      readmeCard(conversion, context.signal),
    ],
    outputsCard(report),
    uploadsCard(conversion, report.unused_files),
    plots.length > 0 && el("div.columns", plots),
    el("div.columns", latencyCard(report), detailsCard(conversion, report)),
  ];
}

function customFunctionsCard(id, functions) {
  if (!functions.length) return null;
  const columns = [
    { title: "Function", kind: "lead", cell: ({ name }) => name },
    { title: "ONNX operator", kind: "name", cell: ({ operator }) => operator },
    { title: "Where", cell: (place) => placeLink(id, place) },
  ];
  return card("Functions for you to write", [
    el("p.muted", "These stand for custom operators. The model runs once you have filled them in."),
    table(columns, functions),
  ]);
}
