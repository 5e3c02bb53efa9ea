// Modal dialogs. The browser traps the focus in them, and closes them on Escape.

import { el } from "../dom.js";

/** `build` is given a function that closes the dialog as accepted or not, which is the result. */
export function showDialog(title, build) {
  const dialog = el("dialog", { "aria-label": title }, el("h2", title));
  dialog.append(build((isAccepted) => dialog.close(isAccepted ? "accepted" : "")));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "accepted");
    });
  });
}

export function confirmAction(title, text, action) {
  return showDialog(title, (close) =>
    el(
      "div.stack",
      el("p", text),
      el(
        "div.actions.trailing",
        el("button.button", { onclick: () => close(false) }, "Keep it"),
        el("button.button.danger", { onclick: () => close(true) }, action),
      ),
    ),
  );
}
