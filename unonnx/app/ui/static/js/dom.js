// Builds elements. A string always becomes a text node, so a model's names can't become markup.

/**
 * `el("a.button.primary", { href, onclick }, "Text", child)`. The attributes are optional.
 * Lists of children are flattened, and null, undefined and false are left out.
 */
export function el(selector, ...content) {
  return build((tag) => document.createElement(tag), selector, content);
}

export function svg(selector, ...content) {
  const create = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  return build(create, selector, content);
}

/** Replaces an element's children, which are given as for `el`. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (isPresent(child)) element.append(child);
  }
  return element;
}

function build(create, selector, content) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (isPresent(value)) setAttribute(element, name, value);
  }
  return fill(element, content);
}

function setAttribute(element, name, value) {
  if (name.startsWith("on")) {
    element.addEventListener(name.slice(2), value);
  } else if (name === "style") {
    // The Content-Security-Policy forbids the attribute, but not its properties.
    for (const [property, given] of Object.entries(value))
      element.style.setProperty(property, given);
  } else {
    element.setAttribute(name, value === true ? "" : value);
  }
}

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}
