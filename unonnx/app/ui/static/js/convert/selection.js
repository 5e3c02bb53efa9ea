// The chosen files, and which of them is the model.
//
// An entry has a `path`, a `size`, its `content`, and its `file` unless the server has that. One
// that came without a model `isLoose`, and can be the data only of its `owner`: the model that was
// chosen then, or next. `role` is set where the user has said what it is.

import { examine, hasChanged } from "./content.js";
import { dataOf, nameOf } from "./pairing.js";
import { modelsAmong, plan, serves } from "./roles.js";

export class Selection {
  #entries;
  #earlier;
  model;

  /** It starts with the uploads of an `earlier` conversion, if there is one. */
  constructor(earlier) {
    const stored = ({ role, name, size }) => ({ role, path: name, size, content: {} });
    this.#earlier = earlier;
    this.#entries = earlier?.uploads.map(stored) ?? [];
    this.model = modelsAmong(this.#entries)[0];
  }

  /** `given` is a `role` for them all, or the `location` that the model has for the file. */
  async add(files, given = {}) {
    const entryOf = async ({ file, path }) => {
      return { file, path, size: file.size, content: await examine(file), ...given };
    };
    const added = await Promise.all(files.map(entryOf));
    const isNewModel = (entry) => !(this.model && serves(entry, this.model));
    if (!given.location && modelsAmong(added).some(isNewModel)) this.#replaceModels(added);
    else await this.#addLoose(added);
    this.#settle();
  }

  choose(model) {
    this.model = model;
    for (const entry of this.#entries) if (entry.isLoose) entry.owner ??= model;
  }

  setRole(entry, role) {
    entry.role = role;
    if (role === "model") this.choose(entry);
    this.#dropReplaced();
  }

  /** A model takes its data along. The server keeps the files of a role all or none. */
  remove(entry) {
    const models = modelsAmong(this.#entries);
    const dataOfAll = (some) => some.flatMap((model) => [...dataOf(model, this.#entries).values()]);
    const gone = new Set([entry, ...dataOfAll(models.filter((model) => model === entry))]);
    for (const kept of dataOfAll(models.filter((model) => model !== entry))) gone.delete(kept);
    gone.add(entry);
    const isStoredWith = ({ file, role }) => !file && [role, "model"].includes(entry.role);
    this.#keep((other) => !gone.has(other) && (entry.file || !isStoredWith(other)));
    this.#settle();
  }

  clear() {
    this.#entries = [];
    this.#settle();
  }

  plan() {
    return plan(this.#entries, this.model);
  }

  /** The `files` to send. For a stored model, its conversion's `id` and the roles to `drop`. */
  submission() {
    const used = this.plan().uses.filter(({ role }) => role);
    const files = used
      .filter(({ entry }) => entry.file)
      .map(({ entry, role, name }) => ({ role, name, file: entry.file, path: entry.path }));
    if (this.model.file) return { files };
    const roles = new Set(this.#earlier.uploads.map(({ role }) => role));
    for (const { role } of used) roles.delete(role);
    return { files, id: this.#earlier.id, drop: [...roles] };
  }

  /** Of what was with earlier models, only inputs and functions that came by themselves stay. */
  #replaceModels(added) {
    const isReusable = (entry, role) => entry.isLoose && ["inputs", "functions"].includes(role);
    const paths = new Set(added.map(({ path }) => path));
    const { uses, models } = this.plan();
    const kept = uses
      .filter(({ entry, role }) => isReusable(entry, role) || isWaiting(entry, models))
      .map(({ entry }) => entry);
    this.#entries = [...added, ...kept.filter(({ path }) => !paths.has(path))];
  }

  /** They replace loose files of the same path, and files of their name that have changed. */
  async #addLoose(added) {
    const paths = new Set(added.map(({ path }) => path));
    const names = new Set([...paths].map(nameOf));
    const outdated = new Set();
    for (const old of this.#entries.filter(({ file, path }) => file && names.has(nameOf(path)))) {
      if ((old.isLoose && paths.has(old.path)) || (await hasChanged(old.file))) outdated.add(old);
    }
    this.#keep((old) => !outdated.has(old));
    this.#entries = this.#entries.concat(added.map((entry) => ({ ...entry, isLoose: true })));
  }

  #settle() {
    const models = modelsAmong(this.#entries);
    const only = models.length === 1 ? models[0] : undefined;
    this.choose(models.includes(this.model) ? this.model : only);
    this.#dropReplaced();
  }

  /** Files that are sent replace those that the server has in their role. */
  #dropReplaced() {
    const sent = new Set(this.plan().uses.map(({ entry, role }) => entry.file && role));
    this.#keep(({ file, role }) => file || !sent.has(role));
  }

  #keep(isKept) {
    this.#entries = this.#entries.filter(isKept);
  }
}

function isWaiting(entry, models) {
  return entry.isLoose && !entry.owner && !models.length;
}
