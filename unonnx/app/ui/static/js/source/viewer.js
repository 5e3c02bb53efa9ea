// Shows one file of the bundle at a time.

import { fileUrl, getText } from "../api/http.js";
import { el, fill } from "../dom.js";
import { bytes, count } from "../format.js";
import { goTo } from "../router.js";
import { copyButton, downloadLink } from "../widgets/buttons.js";
import { emptyState, load, notice } from "../widgets/states.js";
import { languageOf } from "./highlight.js";
import { listing } from "./listing.js";
import { originsByLine } from "./origins.js";
import { linePicker } from "./picking.js";
import { placeHref } from "./places.js";

const TEXT_FILE = /\.(py|rs|md|toml|lock|json|txt)$/;
const CODE_FILE = /\.(py|rs)$/;
const MAX_TEXT_BYTES = 8e6;

/** `onPick` hears of the places that the user picks. */
export function fileViewer({ id, files }, divergence, onPick, pageSignal) {
  const toolbar = el("div.toolbar");
  const remark = el("div.viewer-remark", { role: "status" });
  const body = el("div.viewer-body");
  const faultyLineIn = ({ path }) => (divergence?.file === path ? divergence.line : null);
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
        faultyLine: faultyLineIn(file),
      });
      visit.picker = linePicker(visit.listing, {
        linkTo: (range) => placeHref(id, { file: file.path, ...range }),
        onPick(range) {
          fill(remark);
          onPick({ file: file.path, ...range });
        },
      });
      if (CODE_FILE.test(file.path)) {
        originsByLine(id, files, text, signal).then(visit.listing.setTitles);
      }
      summary.prepend(`${count(visit.listing.lineCount, "line")} · `);
      save.before(lineForm(id, file, visit.listing.lineCount), copyButton("Copy the file", text));
      return [visit.listing.element, visit.picker.bar];
    }

    visit.loaded = load(body, content, signal);
    return visit;
  }

  /** Resolves once the file is shown, with the place's lines selected if it has them. */
  async function show(file, place) {
    if (opened?.file !== file) opened = open(file);
    const visit = opened;
    await visit.loaded;
    if (visit !== opened) return;
    const fault = faultOf(place, file, visit.listing?.lineCount);
    fill(remark, fault && notice("unsure", fault));
    visit.picker?.select(fault ? { line: 0, lastLine: 0 } : place);
    const line = (!fault && place.line) || faultyLineIn(file);
    if (line) visit.listing?.scrollToLine(line);
  }

  return { element: el("div.viewer", toolbar, remark, body), show };
}

function faultOf({ file: wanted, lastLine, written }, { path }, lineCount) {
  if (wanted && wanted !== path) return `The bundle has no file ${wanted}. This is ${path}.`;
  if (!written || lineCount === undefined || (lastLine && lastLine <= lineCount)) return null;
  return `${path} has no line ${lastLine || written}. It has ${count(lineCount, "line")}.`;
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
