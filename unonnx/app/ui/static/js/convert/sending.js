// Sends a submission, and shows how far it has come.

import { ApiError } from "../api/errors.js";
import { upload } from "../api/upload.js";
import { el, fill } from "../dom.js";
import { bytes } from "../format.js";
import { hasChanged } from "./content.js";

/** Returns the new conversion. `show` is given the progress bar. */
export async function send({ url, files, drop = [], target, options }, show) {
  const body = new FormData();
  if (target) body.append("target", target);
  body.append("options", JSON.stringify(options));
  for (const role of drop) body.append("drop", role);
  for (const { role, file, name } of files) body.append(role, file, name);

  const canceling = new AbortController();
  const progress = uploadProgress(() => canceling.abort());
  show(progress.element);
  progress.focus();
  window.addEventListener("beforeunload", warnOfLeaving);
  try {
    await requireUnchanged(files);
    return await upload(url, body, { onProgress: progress.show, signal: canceling.signal });
  } catch (error) {
    // A file that changes on its way looks like a lost connection.
    if (error.status === 0) await requireUnchanged(files);
    throw error;
  } finally {
    window.removeEventListener("beforeunload", warnOfLeaving);
  }
}

async function requireUnchanged(files) {
  const changes = await Promise.all(files.map(({ file }) => hasChanged(file)));
  const paths = files.filter((_, index) => changes[index]).map(({ path }) => path);
  if (!paths.length) return;
  const [has, it] = paths.length === 1 ? ["has", "it"] : ["have", "them"];
  const names = paths.slice(0, 5).join(", ") + (paths.length > 5 ? " and others" : "");
  throw new ApiError({
    title: `${names} ${has} changed on the disk`,
    detail: `A browser reads a file only as it was when you chose it. Drop or choose ${it} again.`,
    status: 400,
  });
}

function uploadProgress(onCancel) {
  const bar = el("progress", { "aria-label": "Upload" });
  const text = el("span", "Starting the upload…");
  const cancel = el("button.button", { type: "button", onclick }, "Cancel the upload");

  function onclick() {
    cancel.disabled = true;
    fill(text, "Canceling…");
    onCancel();
  }

  return {
    element: el("div.upload-progress", el("div", text, bar), cancel),
    focus: () => cancel.focus(),
    show(sent, total) {
      if (cancel.disabled) return;
      bar.value = sent / total;
      fill(text, sent < total ? `Uploading: ${bytes(sent)} of ${bytes(total)}` : "Storing…");
    },
  };
}

function warnOfLeaving(event) {
  event.preventDefault();
}
