// How to run the bundle, from its own README. Links and HTML in it stay plain text.

import { lexer } from "../../vendor/marked/marked.js";
import { fileUrl, getText } from "../api/http.js";
import { el } from "../dom.js";
import { colored, tokenizeLines } from "../source/highlight.js";
import { copyButton } from "../widgets/buttons.js";
import { card, table } from "../widgets/layout.js";
import { load } from "../widgets/states.js";

export function readmeCard({ id }, signal) {
  const content = el("div");
  load(content, async () => readme(await getText(fileUrl(id, "README.md"), signal)), signal);
  return card("How to run it", content);
}

/** Its sections flow into columns. The card's title replaces the file's. */
function readme(text) {
  const sections = [[]];
  for (const token of lexer(text).filter(({ type, depth }) => type !== "space" && depth !== 1)) {
    if (token.type === "heading") sections.push([]);
    sections.at(-1).push(render(token));
  }
  return el(
    "div.readme",
    sections.map((section) => el("div", section)),
  );
}

function render(token) {
  const inner = () => token.tokens?.map(render) ?? token.text;
  switch (token.type) {
    case "heading":
      return el("h3", inner());
    case "paragraph":
      return el("p", inner());
    case "list":
      return el(token.ordered ? "ol" : "ul", token.items.map(render));
    case "list_item":
      return el("li", inner());
    case "strong":
    case "em":
      return el(token.type, inner());
    case "codespan":
      return el("code", token.text);
    case "code":
      return snippet(token);
    case "table":
      return markdownTable(token);
    default:
      return inner();
  }
}

function snippet({ text, lang }) {
  const lines = tokenizeLines(text, lang).map((pieces) => [colored(pieces), "\n"]);
  return el("div.snippet", el("pre", { tabindex: 0 }, lines), copyButton("Copy the example", text));
}

function markdownTable({ header, rows }) {
  const columns = header.map(({ text }, index) => ({
    title: text,
    kind: "prose",
    cell: (row) => row[index].tokens.map(render),
  }));
  return table(columns, rows, { limit: 6 });
}
