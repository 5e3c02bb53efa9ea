// The bundle's files and the model's structure, beside the file that the address names.

import { el } from "../dom.js";
import { replaceAddress } from "../router.js";
import { placeHref, placeIn } from "./places.js";
import { structurePane } from "./structure.js";
import { fileViewer } from "./viewer.js";

export function sourceBrowser(conversion, report, { query, signal, onQuery }) {
  const { id } = conversion;
  const files = conversion.files.toSorted((a, b) => rank(a) - rank(b));
  const viewer = fileViewer(conversion, report.divergence, onLinePicked, signal);
  const structure = structurePane(conversion, report, onStepPicked, signal);
  const links = files.map(({ path }) => el("a", { href: placeHref(id, { file: path }) }, path));
  const fileList = el("nav.file-list", { "aria-label": "Files" }, links);

  function onLinePicked(place) {
    replaceAddress(placeHref(id, place));
    structure?.follow(place);
  }

  function onStepPicked(place) {
    replaceAddress(placeHref(id, place));
    showFile(place);
  }

  function showFile(place) {
    const file = files.find(({ path }) => path === place.file) ?? files[0];
    links.forEach((link, at) => (link.ariaCurrent = files[at] === file ? "true" : null));
    return viewer.show(file, place);
  }

  async function show(query) {
    const place = placeIn(query);
    structure?.follow({ ...place, file: place.file ?? files[0].path });
    await showFile(place);
    const isMissing = place.file && !files.some(({ path }) => path === place.file);
    if ((place.written || isMissing) && !signal.aborted) reveal(viewer.element);
  }

  onQuery(show);
  show(query);
  return el(
    "section.card.source",
    { "aria-label": "Source" },
    el("header", el("h2", "Source"), fileList),
    el("div.source-panes", structure?.element, viewer.element),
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
