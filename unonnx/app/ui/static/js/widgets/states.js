// What stands in for content that is loading, empty or lost.

import { isAbort } from "../api/errors.js";
import { el, fill } from "../dom.js";
import { icon } from "./icons.js";

/** Fills the container with what `produce` returns. If that fails, the user can try again. */
export async function load(container, produce, signal) {
  fill(container, el("div.state.loading", { role: "status" }, el("span.spinner"), "Loading…"));
  try {
    const content = await produce();
    if (!signal.aborted) fill(container, content);
  } catch (error) {
    if (signal.aborted || isAbort(error)) return;
    if (!error.title) console.error(error);
    fill(
      container,
      errorState(error, () => load(container, produce, signal)),
    );
  }
}

export function emptyState(title, text, ...actions) {
  return el("div.state", el("h2", title), el("p", text), actions);
}

export function notice(tone, ...content) {
  const isBad = tone === "bad";
  const symbol = icon(tone === "neutral" ? "info" : "warning");
  return el(`div.notice.${tone}`, { role: isBad && "alert" }, symbol, el("div", content));
}

export function errorNotice(error) {
  return notice("bad", el("strong", errorTitle(error)), el("p", error.message));
}

export function errorTitle(error) {
  return error.title ?? "Something went wrong";
}

function errorState(error, retry) {
  const needsKey = error.status === 401;
  return el(
    "div.state",
    { role: "alert" },
    icon(needsKey ? "key" : "warning"),
    el("h2", errorTitle(error)),
    el("p", needsKey ? "Whoever runs this server can make one for you." : error.message),
    el("button.button", { onclick: retry }, needsKey ? "Enter a key" : "Try again"),
  );
}
