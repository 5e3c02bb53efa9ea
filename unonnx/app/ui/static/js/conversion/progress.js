// The stages of a conversion that is queued or running.

import { conversionUrl, request } from "../api/http.js";
import { linkToken } from "../api/key.js";
import { el, fill } from "../dom.js";
import { icon } from "../widgets/icons.js";
import { notice } from "../widgets/states.js";
import { toastError } from "../widgets/toast.js";
import { stageLabel, stagesOf } from "./stages.js";

export function progressView({ id, created_at }, signal) {
  const seen = new Set();
  const list = el("ol.stages");
  const announcement = el("p.unseen", { role: "status" });
  const warning = el("div");
  const cancelButton = el(
    "button.button",
    { onclick: cancel, hidden: linkToken() !== null },
    "Cancel",
  );

  async function cancel() {
    cancelButton.disabled = true;
    try {
      await request(conversionUrl(id, "cancel"), { method: "POST" });
    } catch (error) {
      cancelButton.disabled = false;
      toastError(error);
    }
  }

  function show(conversion) {
    const present = (conversion.status === "running" && conversion.stage) || "queued";
    const stages = stagesOf(conversion, seen.add(present));
    const position = stages.indexOf(present);
    fill(
      list,
      stages.map((stage, index) => stageItem(stage, index - position, conversion)),
    );
    fill(announcement, stageLabel(present));
    const { waiting_for } = conversion;
    fill(warning, waiting_for && notice("unsure", `Waiting for ${waiting_for}.`));
  }

  function showConnectionLost() {
    fill(warning, notice("unsure", "The connection to the server is lost. Trying again…"));
  }

  const element = el(
    "section.card.padded.stack.progress",
    el("div.actions.spread", el("h2", "Converting"), clock(created_at, signal)),
    list,
    announcement,
    warning,
    el("div.actions.spread", el("span.hint", "It goes on if you leave this page."), cancelButton),
  );
  return { element, show, showConnectionLost };
}

function stageItem(stage, stagesAhead, conversion) {
  const label = stageLabel(stage);
  if (stagesAhead < 0) return el("li.done", icon("check"), label);
  if (stagesAhead > 0) return el("li", el("span.dot"), label);
  return el("li", { "aria-current": "step" }, el("span.spinner"), label, stepsBar(conversion));
}

function stepsBar({ steps_done, steps_total }) {
  if (!steps_total) return null;
  const name = `${steps_done} of ${steps_total} steps`;
  return el("progress", { max: steps_total, value: steps_done, title: name, "aria-label": name });
}

function clock(since, signal) {
  const element = el("span.muted.clock", { role: "timer" });

  function tick() {
    const seconds = Math.max(0, Math.floor((Date.now() - new Date(since)) / 1000));
    fill(element, `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`);
  }

  tick();
  const timer = setInterval(tick, 1000);
  signal.addEventListener("abort", () => clearInterval(timer));
  return element;
}
