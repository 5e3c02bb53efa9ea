// Shows the page that the address names, such as `#/history?status=failed`.
//
// A page is an async function that returns its element. It is given the groups of its pattern,
// `query`, a `signal` that aborts when the user leaves, and `onQuery`, with which it can handle a
// new query itself and not be built again.

import { el } from "./dom.js";
import { emptyState, load } from "./widgets/states.js";

export function href(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  return given.length ? `#${path}?${new URLSearchParams(given)}` : `#${path}`;
}

/** Changes the address without a step in the browser's history, and without telling the page. */
export function replaceAddress(address) {
  history.replaceState(null, "", address);
}

/** Does what a link does, also when it leads to the present address. */
export function goTo(address) {
  if (address === location.hash) window.dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = address;
}

export function setTitle(title) {
  document.title = `${title} · unonnx`;
}

export function startRouter(main, routes) {
  let shown = null;

  function route() {
    const [path, search] = (location.hash.slice(1) || "/").split("?");
    const query = new URLSearchParams(search);
    if (shown?.path === path && shown.handleQuery) {
      shown.handleQuery(query);
      return;
    }
    if (shown) {
      shown.leaving.abort();
      main.focus({ preventScroll: true });
      window.scrollTo(0, 0);
    }
    const visit = { path, leaving: new AbortController(), handleQuery: null };
    shown = visit;
    markCurrentLink(path);

    const [pattern, page] = routes.find(([pattern]) => pattern.test(path)) ?? [/^/, missingPage];
    const context = {
      ...pattern.exec(path).groups,
      query,
      signal: visit.leaving.signal,
      onQuery: (handler) => (visit.handleQuery = handler),
    };
    load(main, () => page(context), context.signal);
  }

  window.addEventListener("hashchange", route);
  // The browser reports no change for a link to the present address, yet a line should scroll back.
  document.addEventListener("click", (event) => {
    const isSame = event.target.closest("a")?.href === location.href;
    if (isSame && !event.defaultPrevented && shown.handleQuery) {
      event.preventDefault();
      route();
    }
  });
  route();
}

function markCurrentLink(path) {
  for (const link of document.querySelectorAll(".masthead nav a")) {
    link.ariaCurrent = link.hash === `#${path}` ? "page" : null;
  }
}

function missingPage() {
  setTitle("No such page");
  const home = el("a.button", { href: href("/") }, "Convert a model");
  return emptyState("No such page", "The address may be mistyped.", home);
}
