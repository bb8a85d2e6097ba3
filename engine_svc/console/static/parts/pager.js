// The links between the pages of a list.

import { h } from "../lib/dom.js";

export const NEWEST_FIRST = { first: "Newest", back: "Newer", on: "Older" };
export const OLDEST_FIRST = { first: "Oldest", back: "Older", on: "Newer" };

// Page tokens only lead forwards, so the token of the previous page is stored here.
const pageBefore = new Map();

/** Draws the links. `at` returns the address of the page that begins at a token. */
export function pager(at, page, next, labels) {
  if (next) pageBefore.set(at(next), page);
  const before = pageBefore.get(at(page));
  const links = [
    page && h("a.button", { href: at(before) }, before === undefined ? labels.first : labels.back),
    next && h("a.button", { href: at(next) }, labels.on),
  ];
  return Boolean(page || next) && h("nav.buttons", { "aria-label": "Pages" }, links);
}
