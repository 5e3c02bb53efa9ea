// The ONNX nodes that each line of the source computes, from the bundle's source map.

import { fileUrl, getJson } from "../api/http.js";

const MAP_FILE = "source_map.json";
const MAX_MAP_BYTES = 8e6;

/** A text for each line that has nodes. Empty without a map, or if `text` isn't what it maps. */
export async function originsByLine(id, files, text, signal) {
  const origins = new Map();
  if (!files.some(({ path, size }) => path === MAP_FILE && size <= MAX_MAP_BYTES)) return origins;
  // The source is worth showing without them.
  const map = await getJson(fileUrl(id, MAP_FILE), signal).catch(() => null);
  if (map?.text !== text) return origins;
  for (const { line, probes } of [...map.expressions, ...map.checks]) {
    const [{ operator, node }, ...others] = probes;
    const entry = `${operator} ${node}${others.length ? `, and ${others.length} like it` : ""}`;
    origins.set(line, origins.has(line) ? `${origins.get(line)}\n${entry}` : entry);
  }
  return origins;
}
