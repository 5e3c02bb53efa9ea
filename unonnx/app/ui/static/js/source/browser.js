// The bundle's files and modules, beside the file that the address names.

import { el } from "../dom.js";
import { moduleTree } from "./modules.js";
import { placeHref, placeIn } from "./places.js";
import { fileViewer } from "./viewer.js";

export function sourceBrowser({ id, files: unsorted }, report, { query, signal, onQuery }) {
  const files = unsorted.toSorted((a, b) => rank(a) - rank(b));
  const viewer = fileViewer(id, files, report.divergence, signal);
  const links = files.map(({ path }) => el("a", { href: placeHref(id, { file: path }) }, path));
  const fileList = el("nav.file-list", { "aria-label": "Files" }, links);
  const modules =
    report.structure && el("div.structure", el("h3", "Modules"), moduleTree(id, report.structure));

  async function show(query) {
    const place = placeIn(query);
    const index = Math.max(
      0,
      files.findIndex(({ path }) => path === place.file),
    );
    links.forEach((link, other) => (link.ariaCurrent = other === index ? "true" : null));
    await viewer.show(files[index], place);
    if (place.line && !signal.aborted) reveal(viewer.element);
  }

  onQuery(show);
  show(query);
  return el(
    "section.card.source",
    { "aria-label": "Source" },
    el("header", el("h2", "Source"), fileList),
    el("div.source-panes", modules, viewer.element),
  );
}

/** The model's own file, then other source, then the rest. */
function rank({ path }) {
  if (/^[^/]+\.(py|rs)$/.test(path)) return 0;
  if (path === "src/lib.rs") return 1;
  return /\.(py|rs)$/.test(path) ? 2 : 3;
}

function reveal(viewer) {
  viewer.scrollIntoView({ block: "nearest" });
  // Someone who walks through the modules or the files keeps their place there.
  if (!viewer.closest(".source").contains(document.activeElement)) {
    viewer.querySelector(".listing")?.focus({ preventScroll: true });
  }
}
