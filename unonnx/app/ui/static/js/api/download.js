// Saves a file that needs the key, which a plain link can't send.

import { el } from "../dom.js";
import { request } from "./http.js";

// From this size on, a file goes straight to the disk in browsers that allow it.
const LARGE_BYTES = 256e6;
const BLOB_MILLISECONDS = 60_000;

export async function saveWithKey({ url, name, size }, { onProgress, signal }) {
  const canPick = size >= LARGE_BYTES && "showSaveFilePicker" in window;
  // The picker opens only in direct answer to a click, so it comes before the request.
  const file = canPick ? await window.showSaveFilePicker({ suggestedName: name }) : null;
  const response = await request(url, { signal, cache: "no-store" });
  const body = response.body.pipeThrough(counting(onProgress));
  if (file) {
    await body.pipeTo(await file.createWritable(), { signal });
    return;
  }
  const headers = { "Content-Type": "application/octet-stream" };
  const address = URL.createObjectURL(await new Response(body, { headers }).blob());
  el("a", { href: address, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(address), BLOB_MILLISECONDS);
}

function counting(onProgress) {
  let received = 0;
  return new TransformStream({
    transform(chunk, output) {
      received += chunk.length;
      onProgress(received);
      output.enqueue(chunk);
    },
  });
}
