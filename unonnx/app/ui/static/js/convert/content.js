// Tells what a file holds from its bytes, since names mislead.

import { readOnnx } from "./onnx.js";

const HEAD_BYTES = 4096;
const LONGEST_HEADER = 16e6;
const ZIP_END = { signature: "PK\x05\x06", searched: 2 ** 16 + 22 };
// gzip, bzip2, xz and tar. They list their contents nowhere, so only the name can hint at a model.
const OTHER_PACKING = /^(\x1f\x8b|BZh|\xfd7zXZ|.{257}ustar)/s;
const ARCHIVE_NAME = /\.(onnx|ort|tar|tgz)(\.\w+)?$/i;
const FUNCTION_TEXT = /^(\xef\xbb\xbf)?(\s|#.*\n)*<[^>]*\b(opset_import|domain|ir_version)\s*:/;

/**
 * The file's `kind`, with what is known of it:
 * - "model", with the names of its `inputs` and what it refers to, unless it is packed or damaged
 * - "functions"
 * - "arrays" (.npz) and "safetensors", with their `names`; "tensor" (.npy, .pb), with its `name`
 * - "checkpoint" and "other"
 */
export async function examine(file) {
  const head = await textOf(file.slice(0, HEAD_BYTES));
  if (head.startsWith("PK\x03\x04")) return zipContent(await zipNames(file));
  if (head.startsWith("\x93NUMPY")) return { kind: "tensor", name: "" };
  if (head.startsWith("\x1f\x8b") && /\.onnx\.gz$/i.test(file.name)) return gzipContent(file);
  if (OTHER_PACKING.test(head)) return { kind: ARCHIVE_NAME.test(file.name) ? "model" : "other" };
  if (head.startsWith("ORTM", 4)) return { kind: "model" };
  if (FUNCTION_TEXT.test(head)) return { kind: "functions" };
  const content = (head[8] === "{" && (await safetensors(file))) || (await readOnnx(file));
  // The server says what is wrong with a damaged model.
  return content ?? { kind: /\.(onnx|ort)$/i.test(file.name) ? "model" : "other" };
}

/** A browser refuses to read a file that has changed on the disk since it was chosen. */
export async function hasChanged(file) {
  const reader = file.stream().getReader();
  try {
    await reader.read();
    await reader.cancel();
    return false;
  } catch {
    return true;
  }
}

/** One character for each byte. */
async function textOf(blob) {
  const bytes = new Uint8Array(await blob.arrayBuffer());
  return Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");
}

async function viewOf(blob) {
  return new DataView(await blob.arrayBuffer());
}

function zipContent(names) {
  const own = names?.filter((name) => !/^__MACOSX\/|\.DS_Store$|\/$/.test(name));
  if (own?.some((name) => /(^|\/)data\.pkl$/.test(name))) return { kind: "checkpoint" };
  if (own?.length && own.every((name) => name.endsWith(".npy"))) {
    return { kind: "arrays", names: own.map((name) => name.slice(0, -".npy".length)) };
  }
  return { kind: !own || own.some((name) => /\.(onnx|ort)$/i.test(name)) ? "model" : "other" };
}

/** From the directory at its end. Null for a zip that is damaged. */
async function zipNames(file) {
  const tail = file.slice(-ZIP_END.searched);
  const at = (await textOf(tail)).lastIndexOf(ZIP_END.signature);
  if (at < 0 || at + 22 > tail.size) return null;
  const size = (await viewOf(tail.slice(at))).getUint32(12, true);
  // Zip64 puts two records, of 76 bytes in all, between the directory and its end.
  const isZip64 = at >= 20 && (await textOf(tail.slice(at - 20, at - 16))) === "PK\x06\x07";
  const stop = file.size - tail.size + at - (isZip64 ? 76 : 0);
  if (size > Math.min(stop, LONGEST_HEADER)) return null;
  const directory = await viewOf(file.slice(stop - size, stop));
  const names = [];
  for (let entry = 0; entry + 46 <= size; ) {
    const [name, extra, comment] = [28, 30, 32].map((at) => directory.getUint16(entry + at, true));
    names.push(new TextDecoder().decode(directory.buffer.slice(entry + 46, entry + 46 + name)));
    entry += 46 + name + extra + comment;
  }
  return names;
}

/** The data of a compressed model lies beside it, so the model has to be looked into. */
async function gzipContent(file) {
  const unpacked = new Response(file.stream().pipeThrough(new DecompressionStream("gzip")));
  return (await unpacked.blob().then(readOnnx, () => null)) ?? { kind: "model" };
}

async function safetensors(file) {
  const length = Number((await viewOf(file.slice(0, 8))).getBigUint64(0, true));
  if (length > LONGEST_HEADER) return null;
  const header = await file.slice(8, 8 + length).text();
  try {
    return { kind: "safetensors", names: Object.keys(JSON.parse(header)) };
  } catch {
    return null;
  }
}
