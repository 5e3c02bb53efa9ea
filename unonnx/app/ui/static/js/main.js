// Wires the pages to their addresses.

import { conversionPage } from "./conversion/page.js";
import { convertPage } from "./convert/page.js";
import { updatePage } from "./convert/update.js";
import { historyPage } from "./history.js";
import { operatorsPage } from "./operators.js";
import { startRouter } from "./router.js";
import { keyButton, themeButton } from "./widgets/tools.js";

const main = document.querySelector("main");
document.querySelector("#skip").addEventListener("click", () => main.focus());
document.querySelector("#tools").append(keyButton(), themeButton());

// A file dropped beside the drop zone would replace the page.
for (const type of ["dragover", "drop"]) {
  window.addEventListener(type, (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
}

startRouter(main, [
  [/^\/$/, convertPage],
  [/^\/history$/, historyPage],
  [/^\/operators$/, operatorsPage],
  [/^\/conversions\/(?<id>\w+)$/, conversionPage],
  [/^\/conversions\/(?<id>\w+)\/update$/, updatePage],
  [/^\/shared\/(?<id>\w+)\/[\w-]+$/, conversionPage],
]);
