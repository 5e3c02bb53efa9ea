// Makes and revokes the read-only links to a conversion.

import { conversionUrl, getJson, request } from "../api/http.js";
import { el, fill } from "../dom.js";
import { dateTime } from "../format.js";
import { copyButton } from "../widgets/buttons.js";
import { showDialog } from "../widgets/dialog.js";
import { errorNotice } from "../widgets/states.js";

const MEANING =
  "Anyone with a link can see this result and download its bundle, weights included, without a " +
  "key. They can change nothing, and see no other conversion.";

export function shareConversion({ id }) {
  const [fresh, list, message] = [el("div"), el("div"), el("div")];
  const create = el("button.button.primary", { onclick: () => attempt(makeLink) }, "Make a link");
  let freshId = null;

  async function attempt(change) {
    fill(message);
    try {
      await change();
      const { items } = await getJson(conversionUrl(id, "links"));
      fill(list, items.length > 0 && el("ul.files", { "aria-label": "Links" }, items.map(row)));
    } catch (error) {
      fill(message, errorNotice(error));
    }
  }

  async function makeLink() {
    const link = await (await request(conversionUrl(id, "links"), { method: "POST" })).json();
    // It opens at the file and the lines that are shown now.
    const address = new URL(link.page + location.hash.replace(/^[^?]*/, ""), location.href).href;
    const field = el("input", {
      type: "text",
      readonly: true,
      value: address,
      "aria-label": "Link",
    });
    const hint = el("p.hint", "Copy it now. The server can't show it again.");
    fill(fresh, el("div.fresh-link", field, copyButton("Copy link", address)), hint);
    freshId = link.id;
    field.select();
  }

  function row(link) {
    async function revoke() {
      await request(conversionUrl(id, "links", link.id), { method: "DELETE" });
      if (link.id === freshId) fill(fresh);
      create.focus();
    }
    const button = el("button.button", { onclick: () => attempt(revoke) }, "Revoke");
    return el("li", el("span.file-name", `Made ${dateTime(link.created_at)}`), button);
  }

  attempt(() => {});
  return showDialog("Share this result", (close) => {
    const done = el("button.button", { onclick: () => close(true) }, "Done");
    const actions = el("div.actions.trailing", done, create);
    return el("div.stack", el("p.muted", MEANING), fresh, list, message, actions);
  });
}
