// Addresses of lines in a bundle, such as `?file=model.py&line=12` or `line=12-20`.

import { el } from "../dom.js";
import { href } from "../router.js";

export function placeHref(id, { file, line, lastLine = line }) {
  return href(`/conversions/${id}`, { file, line: lastLine > line ? `${line}-${lastLine}` : line });
}

export function placeLink(id, place) {
  return el("a.place", { href: placeHref(id, place) }, `${place.file}:${place.line}`);
}

export function placeIn(query) {
  const [, line, lastLine = line] = /^(\d+)(?:-(\d+))?$/.exec(query.get("line")) ?? [];
  return { file: query.get("file"), line: Number(line ?? 0), lastLine: Number(lastLine ?? 0) };
}
