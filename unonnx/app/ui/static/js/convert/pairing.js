// Finds a model's external data among the chosen files. A doubt leaves it missing, since validation
// can't tell one model's weights from another's.

export const folderOf = (path) => path.slice(0, path.lastIndexOf("/") + 1);
export const nameOf = (path) => path.slice(path.lastIndexOf("/") + 1);

const folded = (path) => path.normalize("NFD").toLowerCase();

/** Each location that the model names, with its entry or else undefined. */
export function dataOf(model, entries) {
  const locations = locationsOf(model);
  const others = entries.filter((entry) => entry !== model && entry.file);
  const together = others.filter((entry) => !entry.isLoose);
  const loose = others.filter((entry) => entry.owner === model);
  const folder = folderOf(model.path);
  // A browser doesn't tell the folder of a file that is chosen by itself.
  const unplaced = folder ? [] : together.filter((entry) => !folderOf(entry.path));
  const byPath = finder(together, (entry) => entry.path);
  const byGivenPath = finder(loose, (entry) => entry.location ?? entry.path);
  const byName = finder([...unplaced, ...loose], (entry) => nameOf(entry.path));
  const namesake = finder(locations, nameOf);
  const find = (location) =>
    byPath(folder + location) ??
    byGivenPath(location) ??
    (namesake(nameOf(location)) && byName(nameOf(location)));
  return new Map(locations.map((location) => [location, find(location)]));
}

/** Without those that no upload can supply. The server explains what is wrong with them. */
function locationsOf({ content, path }) {
  const written = [...(content.locations ?? [])].map((location) => location.split(/[/\\]/));
  const locations = written
    .filter((parts) => parts[0] !== "" && !parts.includes(".."))
    .map((parts) => parts.filter((part) => part && part !== ".").join("/"));
  return [...new Set(locations)].filter((location) => location && location !== nameOf(path));
}

/** Looks up the only item with a key. As on the server, case and accents count only in a tie. */
function finder(items, keyOf) {
  const groups = Map.groupBy(items, (item) => folded(keyOf(item)));
  return (key) => {
    const alike = groups.get(folded(key)) ?? [];
    const found = alike.length > 1 ? alike.filter((item) => keyOf(item) === key) : alike;
    return found.length === 1 ? found[0] : undefined;
  };
}
