// The list of conversions.

import { isFinished } from "./api/events.js";
import { CONVERSIONS, getJson } from "./api/http.js";
import { deleteConversion } from "./conversion/delete.js";
import { el, fill } from "./dom.js";
import { dateTime, duration, targetName } from "./format.js";
import { href, setTitle } from "./router.js";
import { badge, outcomeOf } from "./widgets/badges.js";
import { iconButton } from "./widgets/buttons.js";
import { table } from "./widgets/layout.js";
import { emptyState, load } from "./widgets/states.js";

const PAGE_SIZE = 20;
const REFRESH_MILLISECONDS = 3000;
const FILTERS = {
  "": "All",
  queued: "Queued",
  running: "Running",
  succeeded: "Succeeded",
  failed: "Failed",
  canceled: "Canceled",
};

export function historyPage({ query, signal, onQuery }) {
  setTitle("History");
  const list = el("div.card", { tabindex: -1 });
  const filters = Object.entries(FILTERS).map(([status, label]) =>
    el("a", { href: href("/history", { status }), "data-status": status }, label),
  );
  let showing = null;

  function show(query) {
    showing?.abort();
    showing = new AbortController();
    const status = query.get("status") ?? "";
    for (const link of filters) link.ariaCurrent = link.dataset.status === status ? "true" : null;
    // Cursors only lead onwards, so the address keeps those of the pages before.
    const cursors = query.get("after")?.split(",") ?? [];
    const stale = AbortSignal.any([signal, showing.signal]);
    if (list.contains(document.activeElement)) list.focus();
    load(list, () => liveList(status, cursors, stale), stale);
  }

  onQuery(show);
  show(query);
  const filterBar = el("nav.segments", { "aria-label": "Status" }, filters);
  return el("div.page", el("header.page-header", el("h1", "History"), filterBar), list);
}

async function liveList(status, cursors, signal) {
  const search = new URLSearchParams({ limit: PAGE_SIZE });
  if (status) search.set("status", status);
  if (cursors.length) search.set("cursor", cursors.at(-1));
  const element = el("div");
  let page = null;

  async function refresh() {
    const fresh = await getJson(`${CONVERSIONS}?${search}`, signal);
    if (page && outcomes(fresh) === outcomes(page)) return;
    page = fresh;
    const rows = page.items.length ? table(columns(refresh), page.items) : nothing(status, cursors);
    keepingFocus(element, () => fill(element, rows, pager(status, cursors, page.next)));
  }

  await refresh();
  const timer = setInterval(() => {
    if (document.hidden || page.items.every(isFinished)) return;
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
    { title: "Target", cell: (item) => targetName(item.target) },
    { title: "Submitted", cell: (item) => dateTime(item.created_at) },
    { title: "Took", kind: "number", cell: (item) => duration(secondsTaken(item)) },
    { title: "Delete", kind: "control", cell: remove },
  ];
}

function secondsTaken({ started_at: start, finished_at: end }) {
  return start && end ? (new Date(end) - new Date(start)) / 1000 : null;
}

function nothing(status, cursors) {
  if (cursors.length) return emptyState("No more conversions", "This page has become empty.");
  if (status) return emptyState(`No ${status} conversions`, "Try another filter.");
  const start = el("a.button.primary", { href: href("/") }, "Convert a model");
  return emptyState("No conversions yet", "Each model that you convert is listed here.", start);
}

function pager(status, cursors, next) {
  if (!cursors.length && !next) return null;
  const link = (label, after) =>
    after
      ? el("a.button", { href: href("/history", { status, after: after.join() }) }, label)
      : el("button.button", { disabled: true }, label);
  return el(
    "nav.pager",
    { "aria-label": "Pages of conversions" },
    link("Newer", cursors.length > 0 && cursors.slice(0, -1)),
    el("span.muted", `Page ${cursors.length + 1}`),
    link("Older", next && [...cursors, next]),
  );
}
