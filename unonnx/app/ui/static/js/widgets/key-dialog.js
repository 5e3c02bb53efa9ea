// Asks for an API key, and stores it once the server has accepted it.

import { storeKey } from "../api/key.js";
import { el, fill } from "../dom.js";
import { showDialog } from "./dialog.js";
import { errorNotice, notice } from "./states.js";

const REJECTED = "That key is unknown or revoked.";
// Anything else can't be sent in a header.
const PRINTABLE = /^[!-~]+$/;

let asking = null;

/** Whether a key was stored. Requests that fail together share one dialog. */
export function askForKey(isAccepted, wasRejected) {
  const build = (close) => keyForm(isAccepted, wasRejected, close);
  asking ??= showDialog("This server needs an API key", build).finally(() => (asking = null));
  return asking;
}

function keyForm(isAccepted, wasRejected, close) {
  const input = el("input", { type: "password", required: true, autocomplete: "off" });
  const remember = el("input", { type: "checkbox" });
  const message = el("div", wasRejected && notice("bad", "The saved key no longer works."));

  async function submit(event) {
    event.preventDefault();
    const key = input.value.trim();
    try {
      if (PRINTABLE.test(key) && (await isAccepted(key))) {
        storeKey(key, remember.checked);
        close(true);
      } else {
        fill(message, notice("bad", REJECTED));
        input.select();
      }
    } catch (error) {
      fill(message, errorNotice(error));
    }
  }

  return el(
    "form.stack",
    { onsubmit: submit },
    el("p.muted", "Its operator makes one with ", el("code", "unonnx keys create NAME"), "."),
    el("label.field", el("span.label", "API key"), input),
    el("label.check", remember, "Remember it on this device"),
    message,
    el(
      "div.actions.trailing",
      el("button.button", { type: "button", onclick: () => close(false) }, "Not now"),
      el("button.button.primary", "Continue"),
    ),
  );
}
