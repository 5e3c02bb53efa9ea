// The files that a conversion was made from.

import { ROLES } from "../convert/files.js";
import { el } from "../dom.js";
import { bytes, count } from "../format.js";
import { card, table } from "../widgets/layout.js";

const LABELS = { ...ROLES, weights: "Trained weights", bundle: "The generated code" };
const COLUMNS = [
  { title: "File", kind: "lead", cell: ({ name }) => name },
  { title: "Role", cell: ({ role }) => LABELS[role] },
  { title: "Size", kind: "number", cell: sizeCell },
  {
    title: "SHA-256",
    kind: "name",
    cell: ({ role, sha256 }) => (role === "bundle" ? "–" : sha256),
  },
];

/** `unused` names those that nothing read. The report has a note about them. */
export function uploadsCard({ uploads, status }, unused = []) {
  const used = uploads.filter(({ role, name }) => role === "model" || !unused.includes(name));
  const title = status === "succeeded" ? "Files used" : "Files sent";
  return card(title, table(COLUMNS, used, { limit: 12 }));
}

function sizeCell({ size }) {
  return el("span", { title: count(size, "byte") }, bytes(size));
}
