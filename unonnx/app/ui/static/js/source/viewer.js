// Shows one file of the bundle at a time.

import { fileUrl, getText } from "../api/http.js";
import { el, fill } from "../dom.js";
import { bytes, count } from "../format.js";
import { goTo, replaceAddress } from "../router.js";
import { copyButton, downloadLink } from "../widgets/buttons.js";
import { emptyState, load } from "../widgets/states.js";
import { languageOf } from "./highlight.js";
import { listing } from "./listing.js";
import { originsByLine } from "./origins.js";
import { placeHref } from "./places.js";

const TEXT_FILE = /\.(py|rs|md|toml|lock|json|txt)$/;
const CODE_FILE = /\.(py|rs)$/;
const MAX_TEXT_BYTES = 8e6;

export function fileViewer(id, files, divergence, pageSignal) {
  const toolbar = el("div.toolbar");
  const body = el("div.viewer-body");
  let opened = null;

  function open(file) {
    opened?.closing.abort();
    const visit = { file, closing: new AbortController(), listing: null };
    const signal = AbortSignal.any([pageSignal, visit.closing.signal]);
    const summary = el("span.hint", bytes(file.size));
    const name = file.path.split("/").at(-1);
    const download = { url: fileUrl(id, file.path), name, size: file.size };
    const save = downloadLink("a.button.quiet.square", download, el("span.unseen", "Download"));
    save.title = `Download ${download.name}`;
    fill(toolbar, el("strong", file.path), summary, save);

    async function content() {
      if (!TEXT_FILE.test(file.path) || file.size > MAX_TEXT_BYTES) return unshown(download);
      const text = await getText(download.url, signal);
      visit.listing = listing(text, languageOf(file.path), {
        linkTo: (line) => placeHref(id, { file: file.path, line }),
        onPick: (range) => replaceAddress(placeHref(id, { file: file.path, ...range })),
        faultyLine: divergence?.file === file.path ? divergence.line : null,
      });
      if (CODE_FILE.test(file.path)) {
        originsByLine(id, files, text, signal).then(visit.listing.setTitles);
      }
      summary.prepend(`${count(visit.listing.lineCount, "line")} · `);
      save.before(lineForm(id, file, visit.listing.lineCount), copyButton("Copy the file", text));
      return visit.listing.element;
    }

    visit.loaded = load(body, content, signal);
    return visit;
  }

  /** Resolves once the file is shown, with the given lines selected. */
  async function show(file, range) {
    if (opened?.file !== file) opened = open(file);
    const visit = opened;
    await visit.loaded;
    if (visit !== opened || !visit.listing) return;
    visit.listing.select(range);
    if (range.line) visit.listing.scrollToLine(range.line);
  }

  return { element: el("div.viewer", toolbar, body), show };
}

/** The way to a line's address without a pointer. */
function lineForm(id, file, lineCount) {
  const limits = { min: 1, max: lineCount, required: true };
  const label = { placeholder: "Go to line", "aria-label": "Go to line" };
  const input = el("input", { type: "number", ...limits, ...label });

  function onsubmit(event) {
    event.preventDefault();
    goTo(placeHref(id, { file: file.path, line: input.valueAsNumber }));
  }

  return el("form", { onsubmit }, input);
}

function unshown(download) {
  const title = TEXT_FILE.test(download.name) ? "Too large to show" : "A binary file";
  const link = downloadLink("a.button", download, `Download ${download.name}`);
  return emptyState(title, `It has ${bytes(download.size)}.`, link);
}
