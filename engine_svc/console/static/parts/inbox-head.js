// What the inbox's two lists share: the tabs between them, and the filters.

import { may } from "../lib/access.js";
import { h } from "../lib/dom.js";
import { href } from "../lib/routes.js";
import { appFilter, choiceFilter, textFilter } from "./filters.js";
import { KINDS } from "./wait-text.js";

export function inboxTabs(current) {
  const tab = (id, label) => h("a", { href: href("inbox", id), "aria-current": id === current && "page" }, label);
  return h("nav.tabs", { "aria-label": "Requests" }, tab("", "Open"), tab("answered", "Answered"));
}

export function inboxFilters(query) {
  const isListed = (kind) => kind === query.kind || may("audit") || may(kind === "review" ? "review" : "approve") || (kind === "question" && may("invoke"));
  const kinds = Object.entries(KINDS).filter(([kind]) => isListed(kind));
  return [choiceFilter("kind", "Kind", kinds), appFilter(query), textFilter("user_id", "User")];
}
