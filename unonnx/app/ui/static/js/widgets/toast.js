// Short messages in a corner of the window, which screen readers announce.

import { isAbort } from "../api/errors.js";
import { el } from "../dom.js";
import { errorTitle } from "./states.js";

/** Shows the content until the caller removes the returned element. */
export function lastingToast(...content) {
  return document.querySelector("#toasts").appendChild(el("div.toast", content));
}

export function toast(text, milliseconds = 2500) {
  const element = lastingToast(text);
  setTimeout(() => element.remove(), milliseconds);
}

export function toastError(error) {
  if (!isAbort(error)) toast(`${errorTitle(error)}. ${error.message}`, 8000);
}
