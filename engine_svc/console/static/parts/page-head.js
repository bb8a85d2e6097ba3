// The top of a page about one execution or session.

import { h } from "../lib/dom.js";
import { href } from "../lib/routes.js";
import { icon } from "./icons.js";

export function breadcrumbs(section, title, id) {
  const back = h("a", { href: href(section) }, title);
  return h("nav.trail", { "aria-label": "Breadcrumb" }, back, icon("chevron"), h("code", id));
}

/** Draws a list of names and values, without the entries that have no value. */
export function facts(values) {
  const given = Object.entries(values).filter(([, value]) => value);
  return h("dl.facts", given.map(([name, value]) => h("div", h("dt", name), h("dd", value))));
}
