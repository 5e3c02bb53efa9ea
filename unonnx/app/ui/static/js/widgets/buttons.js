// Buttons that several pages share.

import { saveWithKey } from "../api/download.js";
import { credential } from "../api/key.js";
import { el } from "../dom.js";
import { icon } from "./icons.js";
import { lastingToast, toast, toastError } from "./toast.js";

export function iconButton(name, label, onclick) {
  const attributes = { type: "button", title: label, "aria-label": label, onclick };
  return el("button.button.quiet.square", attributes, icon(name));
}

export function copyButton(label, text) {
  return iconButton("copy", label, () => copyAndTell(text));
}

export function copyAndTell(text) {
  return copy(text).then(() => toast("Copied"), toastError);
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Over plain HTTP to another machine, only the older way is offered.
  const focused = document.activeElement;
  const parent = document.querySelector("dialog[open]") ?? document.body;
  const holder = parent.appendChild(el("textarea.unseen", text));
  holder.select();
  const isCopied = document.execCommand("copy");
  holder.remove();
  focused.focus();
  if (!isCopied) throw new Error("The browser doesn't allow copying.");
}

/** A link to `file`, which has a `url`, a `name` and maybe a `size`. It works with a key too. */
export function downloadLink(selector, file, ...content) {
  function onclick(event) {
    if (credential() === null) return;
    event.preventDefault();
    saveShowingProgress(file);
  }
  return el(selector, { href: file.url, download: file.name, onclick }, icon("download"), content);
}

async function saveShowingProgress(file) {
  const canceling = new AbortController();
  const bar = el("progress", { max: file.size, "aria-label": "Download" });
  const cancel = iconButton("cross", "Cancel the download", () => canceling.abort());
  const message = lastingToast(el("span", `Downloading ${file.name}`), bar, cancel);
  try {
    const onProgress = (received) => file.size && (bar.value = received);
    await saveWithKey(file, { onProgress, signal: canceling.signal });
  } catch (error) {
    if (!canceling.signal.aborted) toastError(error);
  } finally {
    message.remove();
  }
}
