// The outcome of a conversion, in plain words, with what to do next.

import { el } from "../dom.js";
import { OUTCOMES } from "../widgets/badges.js";
import { icon } from "../widgets/icons.js";

/** A `reason` of several lines is a sentence followed by a program's output. */
export function banner(outcome, { headline, reason, advice, actions, footer = null }) {
  const { tone, symbol } = OUTCOMES[outcome];
  const [sentence, ...output] = reason.split("\n");
  return el(
    `section.banner.${tone}`,
    { "aria-label": "Outcome" },
    el(
      "div.banner-main",
      el("span.banner-symbol", icon(symbol)),
      el(
        "div.banner-text",
        { role: "status" },
        el("h2", headline),
        el("p", sentence),
        advice && el("p", el("strong", "Next: "), advice),
      ),
      el("div.actions", actions),
    ),
    output.length > 0 && el("pre.output", { tabindex: 0 }, output.join("\n")),
    footer,
  );
}
