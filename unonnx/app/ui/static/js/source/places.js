// Addresses of lines in a bundle, such as `?file=model.py&line=12` or `line=12-20`.

import { linkToken } from "../api/key.js";
import { el } from "../dom.js";
import { href } from "../router.js";

export function placeHref(id, { file, line, lastLine = line }) {
  const path = linkToken() ? `/shared/${id}/${linkToken()}` : `/conversions/${id}`;
  return href(path, { file, line: lastLine > line ? `${line}-${lastLine}` : line });
}

/** Plain text without an `id`, for a result that has no source. */
export function placeLink(id, place) {
  const text = `${place.file}:${place.line}`;
  return id ? el("a.place", { href: placeHref(id, place) }, text) : el("span.place", text);
}

/** Its lines are 0 unless what is `written` for them is a line or a range. */
export function placeIn(query) {
  const written = query.get("line");
  const [, first = 0, last = first] = /^([1-9]\d*)(?:-([1-9]\d*))?$/.exec(written) ?? [];
  const [line, lastLine] = [Math.min(first, last), Math.max(first, last)];
  return { file: query.get("file"), line, lastLine, written };
}
