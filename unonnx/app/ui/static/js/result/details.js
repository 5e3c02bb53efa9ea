// What ran, where, and for how long.

import { conversionUrl } from "../api/http.js";
import { linkToken } from "../api/key.js";
import { el } from "../dom.js";
import { downloadStem, duration } from "../format.js";
import { href } from "../router.js";
import { downloadLink } from "../widgets/buttons.js";
import { card, facts } from "../widgets/layout.js";

const REPORT_FORMATS = [
  { label: "HTML", format: "html", name: "report.html" },
  { label: "Markdown", format: "markdown", name: "report.md" },
  { label: "JUnit XML", format: "junit", name: "report.xml" },
];

export function detailsCard(conversion, report) {
  const { reused_from } = conversion;
  const { timings, versions, options, draws } = report;
  const untaken = report.coverage?.untaken_branches ?? [];
  const earlier = reused_from && !linkToken() && href(`/conversions/${reused_from}`);
  const list = facts("dl.details", [
    ["Reused from", earlier && el("a", { href: earlier }, "An earlier, identical conversion")],
    ["Model SHA-256", el("code", report.model_sha256)],
    ["Options", listed(options, JSON.stringify)],
    ["Stages", listed(timings, duration)],
    ["Versions", listed(versions, String)],
    ["Fusions left out", report.disabled_fusions.join(", ")],
    ["Needs of its inputs", (report.conditions ?? []).map(({ needs }) => needs).join("; ")],
    ["Batch", batchText(report.batch)],
    ["Branches not taken", untaken.map(({ node, side }) => `${node}: ${side}`).join(", ")],
    ["Random draws", draws.map(({ node, verdict }) => `${node}: ${verdict}`).join(", ")],
    ["This report", reportLinks(conversion)],
  ]);
  return card("Details", list);
}

function batchText(batch) {
  if (!batch) return "";
  if (batch.is_free) return "Any, though the file fixes it at 1";
  const cause = batch.operator ? `, because of ${batch.operator} (node ${batch.node})` : "";
  return `Fixed at 1${cause}: ${batch.reason}`;
}

function reportLinks(conversion) {
  const link = ({ label, format, name }) => {
    const url = `${conversionUrl(conversion.id, "report")}?format=${format}`;
    const file = { url, name: `${downloadStem(conversion)}-${name}` };
    return el("li", downloadLink("a.with-icon", file, label));
  };
  return el("ul.inline", REPORT_FORMATS.map(link));
}

function listed(values, format) {
  const known = Object.entries(values).filter(([, value]) => value !== null);
  const items = known.map(([name, value]) => el("li", el("span.muted", name), " ", format(value)));
  return items.length > 0 && el("ul.inline", items);
}
