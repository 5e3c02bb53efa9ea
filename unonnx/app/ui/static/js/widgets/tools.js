// The buttons at the end of the masthead.

import { forgetKey, keyEvents, storedKey } from "../api/key.js";
import { iconButton } from "./buttons.js";
import { confirmAction } from "./dialog.js";

export function keyButton() {
  const button = iconButton("key", "Forget the API key", async () => {
    const text = "You will need to enter it again to see your conversions.";
    if (await confirmAction("Forget the API key?", text, "Forget it")) {
      forgetKey();
      location.reload();
    }
  });
  const update = () => (button.hidden = storedKey() === null);
  keyEvents.addEventListener("change", update);
  update();
  return button;
}

export function themeButton() {
  return iconButton("theme", "Switch between light and dark", () => {
    const root = document.documentElement.dataset;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const next = (root.theme === "system" ? system : root.theme) === "dark" ? "light" : "dark";
    // Switching back to the system's theme follows the system again.
    root.theme = next === system ? "system" : next;
    localStorage.setItem("unonnx.theme", root.theme);
  });
}
