// The outcome of a conversion, in plain words, with what to do next.

import { el } from "../dom.js";
import { OUTCOMES, outcomeOf } from "../widgets/badges.js";
import { icon } from "../widgets/icons.js";
import { againButtons, inPageWords } from "./again.js";

/**
 * A `reason` of several lines is a sentence followed by a program's output. `next` is a text, and
 * the controls of the form that it speaks of.
 */
export function banner(conversion, { headline, reason, next = [], actions, footer }) {
  const { tone, symbol } = OUTCOMES[outcomeOf(conversion)];
  const [sentence, ...output] = reason.split("\n");
  const [advice, ...controls] = next;
  const buttons = againButtons(conversion, controls);
  return el(
    `section.banner.${tone}`,
    { "aria-label": "Outcome" },
    el(
      "div.banner-main",
      el("span.banner-symbol", icon(symbol)),
      el("div.banner-text", { role: "status" }, el("h2", headline), el("p", inPageWords(sentence))),
      actions && el("div.actions", actions),
    ),
    advice &&
      el(
        "div.next-step",
        el("p", el("strong", "Next: "), advice),
        buttons.length > 0 && el("div.actions", buttons),
      ),
    output.length > 0 && el("pre.output", { tabindex: 0 }, output.join("\n")),
    footer,
  );
}
