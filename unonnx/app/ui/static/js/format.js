// Numbers, times and the API's names, as people read them.

const MISSING = "–";
const TARGETS = { pytorch: "PyTorch", burn: "Burn" };
const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;

export const integer = new Intl.NumberFormat("en").format;
export const compact = new Intl.NumberFormat("en", {
  notation: "compact",
  maximumSignificantDigits: 3,
}).format;

export function count(number, noun) {
  return `${integer(number)} ${noun}${number === 1 ? "" : "s"}`;
}

export function bytes(size) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  let unit = 0;
  for (; size >= 999.5 && unit < units.length - 1; unit++) size /= 1000;
  return `${threeDigits(size)} ${units[unit]}`;
}

export function duration(seconds) {
  if (seconds == null) return MISSING;
  if (seconds < 0.9995) return `${threeDigits(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  return `${Math.floor(whole / 60)} min ${whole % 60} s`;
}

/** To two digits, with an exponent only where that is shorter. */
export function figure(value) {
  if (value == null) return MISSING;
  const rounded = Number(value.toPrecision(2));
  const isPlain = rounded === 0 || (Math.abs(rounded) >= 1e-3 && Math.abs(rounded) < 1e5);
  return isPlain ? String(rounded) : rounded.toExponential().replace("+", "");
}

/** What the server calls a download: the model's name, made safe, and the target. */
export function downloadStem({ name, kind, target }) {
  const stem = name.normalize("NFC").replace(/(\.(onnx|ort|zip|tar|tgz|gz|bz2|xz))+$/i, "");
  const safe = [...stem.replace(/[^\p{L}\p{N}_.-]+/gu, "_")].slice(0, 50).join("");
  return `${safe.replace(/^[._-]+|[._-]+$/g, "") || "model"}-${kind === "update" ? "updated" : target}`;
}

export function dateTime(text) {
  return new Date(text).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

export function tensorType(type) {
  return `${type.dtype}[${type.shape.join(", ")}]`;
}

export function targetName(target) {
  return TARGETS[target] ?? target;
}

export function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}
