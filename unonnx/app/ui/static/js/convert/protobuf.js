// Walks protobuf's wire format in a file, and reads only the parts that it visits.

const WINDOW_BYTES = 2 ** 16;
// A tag and the number after it.
const LONGEST_HEAD = 15;
const LONGEST_TEXT = 4096;
const [VARINT, DELIMITED] = [0, 2];
const FIXED_SIZES = { 1: 8, 5: 4 };

export class NotProtobuf extends Error {}

export class Wire {
  #file;
  #bytes = new Uint8Array();
  #offset = 0;

  constructor(file) {
    this.#file = file;
    this.whole = { start: 0, stop: file.size };
  }

  /**
   * The fields of a message that `names` has a name for, by their number. Each has that `name`, and
   * an `integer` or the `start` and `stop` of its bytes.
   */
  async fields({ start, stop }, names) {
    const found = [];
    let position = start;

    const varint = () => {
      for (let [value, scale] = [0, 1]; position < stop && scale < 2 ** 64; scale *= 128) {
        const byte = this.#bytes[position++ - this.#offset];
        value += (byte & 0x7f) * scale;
        if (byte < 0x80) return value;
      }
      throw new NotProtobuf();
    };

    while (position < stop) {
      if (!this.#holds(position, LONGEST_HEAD)) await this.#moveTo(position);
      const tag = varint();
      const [name, type] = [names[Math.floor(tag / 8)], tag % 8];
      let field = null;
      if (type === VARINT) {
        field = { name, integer: varint() };
      } else if (type === DELIMITED) {
        const length = varint();
        field = { name, start: position, stop: (position += length) };
      } else {
        position += FIXED_SIZES[type] ?? Infinity;
      }
      if (tag < 8 || tag >= 2 ** 32 || position > stop) throw new NotProtobuf();
      if (name && field) found.push(field);
    }
    return found;
  }

  /** As the server reads it: UTF-8, or else Latin-1. Empty for a field that is missing. */
  async text({ start = 0, stop = 0 } = {}) {
    const length = Math.min(stop - start, LONGEST_TEXT);
    if (length === 0) return "";
    if (!this.#holds(start, length)) await this.#moveTo(start);
    const bytes = this.#bytes.subarray(start - this.#offset, start - this.#offset + length);
    try {
      return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
    } catch {
      return String.fromCharCode(...bytes);
    }
  }

  #holds(start, length) {
    const stop = Math.min(start + length, this.#file.size);
    return start >= this.#offset && stop <= this.#offset + this.#bytes.length;
  }

  async #moveTo(start) {
    this.#bytes = new Uint8Array(await this.#file.slice(start, start + WINDOW_BYTES).arrayBuffer());
    this.#offset = start;
  }
}
