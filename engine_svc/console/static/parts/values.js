// Shows arguments and results exactly, so that what a person reads is what runs.

import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { isObject } from "../lib/json.js";

const FIRST_PART = 10_000;
const NEXT_PART = 100_000;
const MAX_FIELDS = 100;
// Characters that are invisible, look like a space, or reorder their neighbours.
const INVISIBLE = /(?![\n\t ])([\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/u;

/**
 * Draws text with each invisible character spelled out. Long text is shown in parts, with a button for the
 * rest.
 */
export function exactText(text, size = FIRST_PART) {
  const end = text.codePointAt(size - 1) > 0xffff ? size + 1 : size;
  const parts = text.slice(0, end).split(INVISIBLE);
  const shown = h(
    "span.exact",
    parts.map((part, index) => (index % 2 ? codePoint(part) : part)),
  );
  if (text.length > end) {
    const onclick = () => more.replaceWith(exactText(text.slice(end), NEXT_PART));
    const more = h("button.more", { type: "button", onclick }, `Show more (${number(text.length - end)} characters left)`);
    shown.append(more);
  }
  return shown;
}

function codePoint(character) {
  const code = character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  return h("mark", { title: "An invisible or control character" }, `U+${code}`);
}

export function valueView(value, whenEmpty = "Empty") {
  const fields = isObject(value) ? Object.entries(value) : null;
  if (value === "" || fields?.length === 0) return h("p.value.muted", whenEmpty);
  if (!fields || fields.length > MAX_FIELDS) return h("div.value", exactText(asText(value)));
  return h(
    "dl.value",
    fields.map(([name, each]) => [
      h("dt", exactText(name)),
      h(typeof each === "string" ? "dd.string" : "dd", exactText(asText(each))),
    ]),
  );
}

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

export const argumentsView = (args) => valueView(args ?? {}, "No arguments");

const brief = (value) => (typeof value === "string" ? value : JSON.stringify(value)).slice(0, 120);

/** Summarizes a value, such as a call's arguments, on one line. */
export function oneLine(value) {
  if (!isObject(value)) return brief(value);
  const fields = Object.entries(value).slice(0, 8);
  return fields.map(([name, each]) => `${brief(name)}: ${brief(each)}`).join(", ");
}

/** Draws a person's id. An email address that is too long for its column breaks before the `@`. */
export const personView = (id) => h("bdi", id.split(/(?=@)/).map((part) => [h("wbr"), exactText(part)]));

export const labelled = (label, ...content) => h("div.labelled", h("h3", label), content);
