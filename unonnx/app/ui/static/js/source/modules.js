// The recovered modules, as nested blocks that fold. A block's name leads to its code.

import { el } from "../dom.js";
import { compact, count } from "../format.js";
import { iconButton } from "../widgets/buttons.js";
import { placeHref } from "./places.js";

// Levels are unfolded for as long as no more than this many blocks show.
const BLOCKS_AT_FIRST = 12;

export function moduleTree(id, root) {
  const unfoldedDepth = depthThatFits(root);
  const tree = el("ul.modules", { "aria-label": "Modules" });

  function markAsCurrent(event) {
    tree.querySelector("[aria-current]")?.removeAttribute("aria-current");
    event.currentTarget.ariaCurrent = "true";
  }

  function block(module, depth) {
    const href = module.line ? placeHref(id, module) : null;
    const link = el("a.module-label", { href, onclick: markAsCurrent }, describe(module));
    const head = el("div.module-head", link);
    const item = el("li.module", head);
    if (!module.children.length) return item;

    const children = el("ul", { hidden: true });
    const toggle = iconButton("chevron", `Parts of ${module.name || module.type}`, () =>
      setUnfolded(children.hidden),
    );

    function setUnfolded(isUnfolded) {
      // A large model has thousands of blocks, so they are built when they are first shown.
      if (isUnfolded && !children.hasChildNodes()) {
        children.append(...module.children.map((child) => block(child, depth + 1)));
      }
      children.hidden = !isUnfolded;
      toggle.ariaExpanded = String(isUnfolded);
    }

    setUnfolded(depth < unfoldedDepth);
    head.prepend(toggle);
    item.append(children);
    return item;
  }

  tree.append(block(root, 0));
  return tree;
}

function depthThatFits(root) {
  let [depth, shown, level] = [0, 1, root.children];
  while (level.length && (depth === 0 || shown + level.length <= BLOCKS_AT_FIRST)) {
    depth += 1;
    shown += level.length;
    level = level.flatMap((module) => module.children);
  }
  return depth;
}

function describe({ name, type, parameter_count: parameters, inputs, outputs }) {
  const title = { title: count(parameters, "parameter") };
  return [
    el(
      "span.module-title",
      el("strong", name || type),
      name ? el("span.module-type", type) : null,
      parameters > 0 && el("span.module-size", title, `${compact(parameters)} params`),
    ),
    shapes("in", inputs),
    shapes("out", outputs),
  ];
}

function shapes(direction, types) {
  if (!types.length) return null;
  const more = types.length > 2 ? ` and ${types.length - 2} more` : "";
  const text = types.slice(0, 2).join(", ") + more;
  return el(
    "span.module-shapes",
    { title: types.join("\n") },
    el("i", direction),
    el("span", text),
  );
}
