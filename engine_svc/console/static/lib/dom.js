// Builds elements. A string always becomes a text node, so nothing is ever parsed as markup.

/**
 * Creates an element, as in `h("a.button", {href}, "Open")`. The attributes are optional, and false or empty
 * children are skipped.
 */
export const h = (selector, ...rest) => build("http://www.w3.org/1999/xhtml", selector, rest);

/** Creates an SVG element, as `h` does. */
export const svg = (selector, ...rest) => build("http://www.w3.org/2000/svg", selector, rest);

function build(namespace, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS(namespace, tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, rest);
}

/** Replaces an element's children, and returns the element. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

/**
 * Returns a function `(key, draw)` that fills the element only when the key has changed. That preserves the
 * focus and any selection.
 */
export function cachedRenderer(element) {
  let drawn;
  return (key, draw) => {
    if (drawn !== (drawn = JSON.stringify(key))) fill(element, draw());
  };
}
