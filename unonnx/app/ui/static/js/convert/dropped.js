// Lists what was dropped, with the contents of folders.

/** Each file with its `path`, which begins with the folder that was dropped, if one was. */
export async function droppedFiles(transfer) {
  // The items are gone after the first await, so all are opened at once.
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const lists = items.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? filesIn(entry) : withPaths([item.getAsFile()]);
  });
  return (await Promise.all(lists)).flat();
}

export function withPaths(files) {
  return [...files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));
}

async function filesIn(folder) {
  const found = [];
  for await (const entry of entriesOf(folder)) {
    if (entry.name.startsWith(".")) continue;
    if (entry.isDirectory) {
      found.push(...(await filesIn(entry)));
    } else {
      const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
      found.push({ file, path: entry.fullPath.slice(1) });
    }
  }
  return found;
}

async function* entriesOf(folder) {
  const reader = folder.createReader();
  for (;;) {
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!batch.length) return;
    yield* batch;
  }
}
