// Cards, tables and lists of facts.

import { el } from "../dom.js";
import { integer } from "../format.js";

export function card(title, content, tools = null) {
  const heading = el("header", el("h2", title), tools);
  return el("section.card", { "aria-label": title }, heading, el("div.card-body", content));
}

/**
 * A column has a `title`, a function `cell` from an item to its content, and maybe a class, `kind`.
 * Items beyond `limit` wait behind a button. On a phone each row is a block, unless `isNarrow`.
 */
export function table(columns, items, { limit = Infinity, isNarrow = false } = {}) {
  const headings = columns.map(({ title, kind }) => el("th", { scope: "col", class: kind }, title));
  const row = (item) =>
    el(
      "tr",
      columns.map(({ title, kind, cell }) =>
        el("td", { class: kind, "data-title": title }, el("div", cell(item))),
      ),
    );
  const body = el("tbody", items.slice(0, limit).map(row));

  function showAll(event) {
    for (const item of items.slice(limit)) body.append(row(item));
    event.currentTarget.remove();
  }

  return el(
    "div.table",
    el("table", { class: !isNarrow && "stacking" }, el("thead", el("tr", headings)), body),
    items.length > limit &&
      el("button.button.more", { onclick: showAll }, `Show all ${integer(items.length)}`),
  );
}

/** Pairs of a term and its value. Those without a value are left out. */
export function facts(selector, pairs) {
  const known = pairs.filter(([, value]) => value);
  const items = known.map(([term, value]) => el("div", el("dt", term), el("dd", value)));
  return known.length ? el(selector, items) : null;
}

/** Shows one of several items, with a menu to choose from when there is a choice. */
export function chooser(label, items, { nameOf, view, first = items[0] }) {
  const shown = el("div", view(first));
  const options = items.map((item) => el("option", { selected: item === first }, nameOf(item)));
  const onchange = (event) => shown.replaceChildren(view(items[event.target.selectedIndex]));
  const menu = items.length > 1 && el("select", { "aria-label": label, onchange }, options);
  return { shown, menu };
}
