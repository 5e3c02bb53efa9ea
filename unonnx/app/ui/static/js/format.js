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

export function scientific(value) {
  if (value == null) return MISSING;
  return value === 0 ? "0" : value.toExponential(1).replace(".0e", "e").replace("+", "");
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
