// Picks lines of a listing by pointer, touch or keyboard, and offers their address.

import { el, fill } from "../dom.js";
import { copyAndTell } from "../widgets/buttons.js";
import { icon } from "../widgets/icons.js";

/** `linkTo` gives the address of a range, and `onPick` hears of each one that the user picks. */
export function linePicker(listing, { linkTo, onPick }) {
  const label = el("span", { role: "status" });
  // A finger has no Shift key.
  const extend = el("button.button.quiet", { onclick: () => setExtending(!isExtending) }, "Extend");
  const copy = () => copyAndTell(new URL(linkTo(range()), location.href).href);
  const copyButton = el("button.button.quiet", { onclick: copy }, icon("link"), "Copy link");
  const bar = el("div.picked", label, extend, copyButton);
  let [anchor, end, isExtending] = [0, 0, false];

  function range() {
    return { line: Math.min(anchor, end), lastLine: Math.max(anchor, end) };
  }

  function setExtending(value) {
    isExtending = value;
    extend.ariaPressed = String(value);
    const { line, lastLine } = range();
    const lines = lastLine > line ? `Lines ${line}–${lastLine}` : `Line ${line}`;
    fill(label, value ? "Pick the other end" : line ? lines : "Pick a line to link to it");
    extend.hidden = copyButton.hidden = !line;
  }

  function select({ line, lastLine }) {
    [anchor, end] = [line, lastLine];
    listing.select(range());
    setExtending(false);
  }

  function pick(number, extending) {
    const line = Math.max(1, Math.min(listing.lineCount, number));
    select({ line: (extending && anchor) || line, lastLine: line });
    listing.keepInView(line);
    onPick(range());
  }

  listing.element.addEventListener("click", (event) => {
    const number = event.target.closest(".line")?.firstChild.dataset.line;
    // Someone who drags over the code wants its text.
    const isDrag = !event.target.dataset.line && !event.shiftKey && !getSelection().isCollapsed;
    if (!number || isDrag || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    pick(Number(number), event.shiftKey || isExtending);
  });
  listing.element.addEventListener("keydown", (event) => {
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!step || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    pick(end ? end + step : listing.firstInView(), event.shiftKey);
  });
  setExtending(false);
  return { bar, select };
}
