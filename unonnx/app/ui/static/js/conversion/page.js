// One conversion: its progress while it runs, and then its result.

import { follow, isFinished } from "../api/events.js";
import { conversionUrl, getJson } from "../api/http.js";
import { linkToken, storedKey } from "../api/key.js";
import { el, fill } from "../dom.js";
import { dateTime, targetName } from "../format.js";
import { resultView } from "../result/view.js";
import { goTo, href, setTitle } from "../router.js";
import { OUTCOMES, outcomeOf } from "../widgets/badges.js";
import { icon } from "../widgets/icons.js";
import { emptyState, load } from "../widgets/states.js";
import { againHref } from "./again.js";
import { deleteConversion } from "./delete.js";
import { failureView } from "./failure.js";
import { progressView } from "./progress.js";
import { shareConversion } from "./share.js";

export async function conversionPage(context) {
  const { id, signal } = context;
  setTitle("Conversion");
  const first = await getJson(conversionUrl(id), signal).catch(nullIfMissing);
  if (first === null) return missing();
  const [top, body] = [el("div", header(first)), el("div.stack")];

  async function outcome() {
    const conversion = isFinished(first) ? first : await watch(first, body, signal);
    if (conversion === null) return missing();
    showTitle(conversion);
    if (conversion !== first) fill(top, header(conversion));
    const view = conversion.status === "succeeded" ? resultView : failureView;
    return view(conversion, context);
  }

  load(body, outcome, signal);
  return el("div.page", top, body);
}

function watch(conversion, body, signal) {
  const progress = progressView(conversion, signal);
  fill(body, progress.element);

  function onChange(conversion) {
    showTitle(conversion);
    progress.show(conversion);
  }

  onChange(conversion);
  const listeners = { onChange, onConnectionLost: progress.showConnectionLost, signal };
  return follow(conversion.id, listeners).catch(nullIfMissing);
}

function showTitle(conversion) {
  setTitle(`${OUTCOMES[outcomeOf(conversion)].label}: ${conversion.name}`);
}

function header(conversion) {
  const { name, kind, target, created_at } = conversion;
  const way = `${kind === "update" ? "Back to ONNX, from" : "To"} ${targetName(target)}`;
  return el(
    "header.page-header",
    el("div", el("h1", name), el("p.muted", `${way} · ${dateTime(created_at)}`)),
    linkToken() ? el("span.muted", "Shared with you, to read") : ownerActions(conversion),
  );
}

function ownerActions(conversion) {
  const update = href(`/conversions/${conversion.id}/update`);
  const share = () => shareConversion(conversion);
  const remove = () => deleteConversion(conversion, () => goTo(href("/history")));
  return el(
    "div.owner-actions",
    conversion.kind !== "update" &&
      conversion.status === "succeeded" &&
      el("a.button.quiet", { href: update }, icon("upload"), "Back to ONNX"),
    el("a.button.quiet", { href: againHref(conversion) }, icon("again"), "Run again"),
    // Without keys, the page's own address opens for everyone who can reach it.
    storedKey() && el("button.button.quiet", { onclick: share }, icon("link"), "Share"),
    el("button.button.quiet", { onclick: remove }, icon("trash"), "Delete"),
  );
}

function nullIfMissing(error) {
  if (error.status !== 404 && !(error.status === 401 && linkToken())) throw error;
  return null;
}

function missing() {
  if (linkToken()) {
    const text = "It was revoked or cut short, or its conversion is gone. Ask for a new one.";
    return emptyState("This link doesn't work", text);
  }
  return emptyState(
    "No such conversion",
    "It was deleted, it has expired, or it was made with another key.",
    el("a.button", { href: href("/history") }, "Open the history"),
  );
}
