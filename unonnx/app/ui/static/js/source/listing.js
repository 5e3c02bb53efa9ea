// Numbered, highlighted lines.
//
// All the text is in the page, so the browser can search and select it. It is held in blocks of a
// known height, which get their numbers and colours, and are laid out, only when they come near.

import { el, fill } from "../dom.js";
import { colored, tokenizeLines } from "./highlight.js";

const BLOCK_LINES = 100;

/** `linkTo` gives the address of a line. */
export function listing(text, language, { linkTo, faultyLine }) {
  const source = text.replace(/\n$/, "");
  const lines = source.split("\n");
  const blocks = [];
  const rows = new Map();
  let tokens = null;
  let titles = new Map();
  let selection = { line: 0, lastLine: 0 };

  for (let start = 0; start < lines.length; start += BLOCK_LINES) {
    const part = lines.slice(start, start + BLOCK_LINES);
    const style = { height: `calc(${part.length} * var(--line-height))` };
    blocks.push(el("div.block.plain", { style }, part.join("\n") + "\n"));
  }
  const longest = lines.reduce((longest, line) => Math.max(longest, columnsOf(line)), 0);
  const sheet = el("div.sheet", { style: { width: `calc(${longest}ch + 6rem)` } }, blocks);
  const region = { role: "region", "aria-label": "Source code", tabindex: 0 };
  const element = el("div.listing", region, sheet);

  const nearby = new IntersectionObserver(
    (entries) => entries.forEach((entry) => entry.isIntersecting && decorate(entry.target)),
    { root: element, rootMargin: "1000px" },
  );
  for (const block of blocks) nearby.observe(block);

  function decorate(block) {
    if (!block.classList.contains("plain")) return;
    nearby.unobserve(block);
    tokens ??= tokenizeLines(source, language);
    const start = blocks.indexOf(block) * BLOCK_LINES;
    const part = tokens.slice(start, start + BLOCK_LINES);
    fill(
      block,
      part.map((pieces, index) => row(start + index + 1, pieces)),
    );
    block.classList.remove("plain");
  }

  function row(number, pieces) {
    const link = { href: linkTo(number), tabindex: -1, "aria-hidden": "true", "data-line": number };
    const element = el("div.line", el("a", link), colored(pieces), "\n");
    element.classList.toggle("faulty", number === faultyLine);
    element.classList.toggle("selected", isSelected(number));
    if (titles.has(number)) element.title = titles.get(number);
    rows.set(number, element);
    return element;
  }

  function isSelected(number) {
    return selection.line <= number && number <= selection.lastLine;
  }

  function select(range) {
    selection = range;
    for (const [number, row] of rows) row.classList.toggle("selected", isSelected(number));
  }

  /** `byLine` maps numbers of lines to their tooltips. */
  function setTitles(byLine) {
    titles = byLine;
    for (const [number, row] of rows) if (titles.has(number)) row.title = titles.get(number);
  }

  const lineHeight = () => blocks[0].offsetHeight / Math.min(lines.length, BLOCK_LINES);
  const firstInView = () => Math.ceil(element.scrollTop / lineHeight()) + 1;

  function scrollToLine(number) {
    element.scrollTo(0, (number - 1) * lineHeight() - element.clientHeight / 4);
  }

  function keepInView(number) {
    const [top, bottom] = [(number - 1) * lineHeight(), (number + 1) * lineHeight()];
    element.scrollTop = Math.min(top, Math.max(element.scrollTop, bottom - element.clientHeight));
  }

  const scrolling = { firstInView, scrollToLine, keepInView };
  return { element, lineCount: lines.length, select, setTitles, ...scrolling };
}

/** At least as many as the line fills: a character beyond ASCII may be twice as wide. */
function columnsOf(line) {
  return line.replace(/[^ -~]/g, "..").length;
}
