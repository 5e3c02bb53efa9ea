// What ran, where, and for how long.

import { el } from "../dom.js";
import { duration } from "../format.js";
import { href } from "../router.js";
import { card, facts } from "../widgets/layout.js";

export function detailsCard({ reused_from }, report) {
  const { timings, versions, options, draws } = report;
  const earlier = reused_from && href(`/conversions/${reused_from}`);
  const list = facts("dl.details", [
    ["Reused from", earlier && el("a", { href: earlier }, "An earlier, identical conversion")],
    ["Model SHA-256", el("code", report.model_sha256)],
    ["Options", listed(options, JSON.stringify)],
    ["Stages", listed(timings, duration)],
    ["Versions", listed(versions, String)],
    ["Fusions left out", report.disabled_fusions.join(", ")],
    ["Random draws", draws.map(({ node, verdict }) => `${node}: ${verdict}`).join(", ")],
  ]);
  return card("Details", list);
}

function listed(values, format) {
  const known = Object.entries(values).filter(([, value]) => value !== null);
  const items = known.map(([name, value]) => el("li", el("span.muted", name), " ", format(value)));
  return items.length > 0 && el("ul.inline", items);
}
