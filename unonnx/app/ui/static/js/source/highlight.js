// Splits source into coloured pieces. Prism only tokenizes: its HTML is never used.

import "../../vendor/prism/prism.js";
import { el } from "../dom.js";

const { Prism } = window;
const LANGUAGES = { py: "python", rs: "rust", toml: "toml", lock: "toml", json: "json" };
// Tokenizing more than this would freeze the page for seconds.
const MAX_CHARACTERS = 1_500_000;

export function languageOf(path) {
  return LANGUAGES[path.split(".").at(-1)];
}

/** For each line its pieces, each with `text` and, if it has a colour, a `kind`. */
export function tokenizeLines(text, language) {
  const isKnown = Object.values(LANGUAGES).includes(language) && text.length <= MAX_CHARACTERS;
  const lines = [[]];

  function add(token, kind) {
    if (Array.isArray(token)) {
      for (const part of token) add(part, kind);
    } else if (typeof token !== "string") {
      add(token.content, token.type);
    } else {
      token.split("\n").forEach((text, index) => {
        if (index > 0) lines.push([]);
        if (text) lines.at(-1).push({ text, kind });
      });
    }
  }

  add(isKnown ? Prism.tokenize(text, Prism.languages[language]) : text);
  return lines;
}

export function colored(pieces) {
  return pieces.map(({ text, kind }) => (kind ? el("span", { "data-token": kind }, text) : text));
}
