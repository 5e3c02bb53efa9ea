// The list of conversions.

import { isFinished } from "./api/events.js";
import { CONVERSIONS, getJson } from "./api/http.js";
import { deleteConversion } from "./conversion/delete.js";
import { el, fill } from "./dom.js";
import { dateTime, duration, targetName } from "./format.js";
import { href, replaceAddress, setTitle } from "./router.js";
import { badge, OUTCOMES, outcomeOf } from "./widgets/badges.js";
import { iconButton } from "./widgets/buttons.js";
import { table } from "./widgets/layout.js";
import { emptyState, load } from "./widgets/states.js";

const PAGE_SIZE = 20;
const REFRESH_MILLISECONDS = 3000;
const TYPING_MILLISECONDS = 250;
const STATUSES = {
  "": "All",
  queued: "Queued",
  running: "Running",
  succeeded: "Succeeded",
  failed: "Failed",
  canceled: "Canceled",
};
const VERDICTS = ["match", "mismatch", "inconclusive", "not_run"];

export function historyPage({ query, signal, onQuery }) {
  setTitle("History");
  const list = el("div.card", { tabindex: -1 });
  const statuses = Object.entries(STATUSES).map(([status, label]) =>
    el("a", { "data-status": status }, label),
  );
  const name = el("input", { type: "search", maxlength: 255, ...labelled("Search by name") });
  const verdict = el(
    "select",
    { "aria-label": "Verdict" },
    el("option", { value: "" }, "Any verdict"),
    VERDICTS.map((value) => el("option", { value }, OUTCOMES[value].label)),
  );
  let [showing, typing, filters] = [null, null, {}];

  function show(query) {
    showing?.abort();
    showing = new AbortController();
    const given = ["status", "verdict", "name"].filter((filter) => query.get(filter));
    filters = Object.fromEntries(given.map((filter) => [filter, query.get(filter)]));
    if (name.value.trim() !== filters.name) name.value = filters.name ?? "";
    verdict.value = filters.verdict ?? "";
    for (const link of statuses) {
      link.href = href("/history", { ...filters, status: link.dataset.status });
      link.ariaCurrent = link.dataset.status === (filters.status ?? "") ? "true" : null;
    }
    // Cursors only lead onwards, so the address keeps those of the pages before.
    const cursors = query.get("after")?.split(",") ?? [];
    const stale = AbortSignal.any([signal, showing.signal]);
    if (list.contains(document.activeElement)) list.focus();
    load(list, () => liveList(filters, cursors, stale), stale);
  }

  function search() {
    const changed = { ...filters, verdict: verdict.value, name: name.value.trim() };
    replaceAddress(href("/history", changed));
    show(new URLSearchParams(changed));
  }

  function oninput() {
    clearTimeout(typing);
    typing = setTimeout(() => signal.aborted || search(), TYPING_MILLISECONDS);
  }

  onQuery(show);
  show(query);
  const statusBar = el("nav.segments", { "aria-label": "Status" }, statuses);
  return el(
    "div.page",
    el("header.page-header", el("h1", "History"), statusBar),
    el("div.actions.search", { role: "search", oninput }, name, verdict),
    list,
  );
}

function labelled(label) {
  return { placeholder: label, "aria-label": label };
}

async function liveList(filters, cursors, signal) {
  const search = new URLSearchParams({ limit: PAGE_SIZE, ...filters });
  if (cursors.length) search.set("cursor", cursors.at(-1));
  const element = el("div");
  let page = null;

  async function refresh() {
    const fresh = await getJson(`${CONVERSIONS}?${search}`, signal);
    if (page && outcomes(fresh) === outcomes(page)) return;
    page = fresh;
    const rows = page.items.length
      ? table(columns(refresh), page.items)
      : nothing(filters, cursors);
    keepingFocus(element, () => fill(element, rows, pager(filters, cursors, page.next)));
  }

  await refresh();
  // Even if all have finished: an upload may end at any time, in this tab or elsewhere.
  const timer = setInterval(() => {
    if (document.hidden) return;
    // The list stays as it is after a failure, and only a passing one is worth another try.
    refresh().catch((error) => error.isPassing || clearInterval(timer));
  }, REFRESH_MILLISECONDS);
  signal.addEventListener("abort", () => clearInterval(timer));
  return element;
}

function outcomes(page) {
  return page.items.map(({ id, status }) => id + status).join();
}

/** Puts the focus back on the control in the same position after `redraw`. */
function keepingFocus(element, redraw) {
  const controls = () => [...element.querySelectorAll("a, button")];
  const position = controls().indexOf(document.activeElement);
  redraw();
  if (position >= 0) (controls()[position] ?? controls().at(-1))?.focus();
}

function columns(refresh) {
  const link = ({ id, name }) => el("a", { href: href(`/conversions/${id}`) }, name);
  const remove = (item) =>
    iconButton("trash", `Delete ${item.name}`, () => deleteConversion(item, refresh));
  return [
    { title: "Model", kind: "lead", cell: link },
    { title: "Result", cell: (item) => badge(outcomeOf(item)) },
    {
      title: "Target",
      cell: ({ kind, target }) => (kind === "update" ? "ONNX" : targetName(target)),
    },
    { title: "Submitted", cell: (item) => dateTime(item.created_at) },
    { title: "Took", kind: "number", cell: (item) => duration(secondsTaken(item)) },
    { title: "Delete", kind: "control", cell: remove },
  ];
}

function secondsTaken({ started_at: start, finished_at: end }) {
  return start && end ? (new Date(end) - new Date(start)) / 1000 : null;
}

function nothing({ status, verdict, name }, cursors) {
  if (cursors.length) return emptyState("No more conversions", "This page has become empty.");
  if (verdict || name) return emptyState("No conversion found", "Try another name or filter.");
  if (status) return emptyState(`No ${status} conversions`, "Try another filter.");
  const start = el("a.button.primary", { href: href("/") }, "Convert a model");
  return emptyState("No conversions yet", "Each model that you convert is listed here.", start);
}

function pager(filters, cursors, next) {
  if (!cursors.length && !next) return null;
  const link = (label, after) =>
    after
      ? el("a.button", { href: href("/history", { ...filters, after: after.join() }) }, label)
      : el("button.button", { disabled: true }, label);
  return el(
    "nav.pager",
    { "aria-label": "Pages of conversions" },
    link("Newer", cursors.length > 0 && cursors.slice(0, -1)),
    el("span.muted", `Page ${cursors.length + 1}`),
    link("Older", next && [...cursors, next]),
  );
}
