// Addresses of lines in a bundle, such as `?file=model.py&line=12` or `line=12-20`.

import { linkToken } from "../api/key.js";
import { el } from "../dom.js";
import { href } from "../router.js";

export function placeHref(id, { file, line, lastLine = line }) {
  const path = linkToken() ? `/shared/${id}/${linkToken()}` : `/conversions/${id}`;
  return href(path, { file, line: lastLine > line ? `${line}-${lastLine}` : line });
}

export function placeLink(id, place) {
  return el("a.place", { href: placeHref(id, place) }, `${place.file}:${place.line}`);
}

/** Its lines are 0 unless what is `written` for them is a line or a range. */
export function placeIn(query) {
  const written = query.get("line");
  const [, first = 0, last = first] = /^([1-9]\d*)(?:-([1-9]\d*))?$/.exec(written) ?? [];
  const [line, lastLine] = [Math.min(first, last), Math.max(first, last)];
  return { file: query.get("file"), line, lastLine, written };
}
