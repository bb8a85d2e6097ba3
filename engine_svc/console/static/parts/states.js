// Views of a state: loading, empty, an error, a notice and a status badge.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { icon } from "./icons.js";

// The label and the colour of each status.
export const STATUSES = {
  pending: ["Pending", "neutral"],
  queued: ["Queued", "neutral"],
  running: ["Running", "active"],
  suspended: ["Suspended", "warning"],
  completed: ["Completed", "good"],
  error: ["Failed", "bad"],
  cancelled: ["Cancelled", "neutral"],
  failed: ["Failed", "bad"],
  rejected: ["Rejected", "bad"],
  blocked: ["Blocked", "bad"],
  unknown: ["Unknown", "bad"],
  held: ["Held", "warning"],
  waiting: ["Waiting", "warning"],
  approved: ["Approved", "good"],
  answered: ["Answered", "good"],
  skipped: ["Skipped", "neutral"],
  unfinished: ["Unfinished", "neutral"],
};

export function badge(status) {
  const [label, tone] = STATUSES[status] ?? [status, "neutral"];
  return h("span.badge", { "data-tone": tone }, label);
}

/**
 * Draws an execution's status, with a mark if some of its calls failed, since a turn can complete despite
 * that.
 */
export function executionStatus({ status, queued, failed_calls }) {
  const mark = failed_calls > 0 && h("span.mark", icon("alert"), count(failed_calls, "failed call"));
  return h("span.statuses", badge(queued ? "queued" : status), mark);
}

export function loading() {
  return h("div.loading", { role: "status", "aria-label": "Loading" }, h("i"), h("i"), h("i"), h("i"));
}

/** Draws an empty state. `heading` is "h1" if that is all that the page holds. */
export function empty(symbol, title, text, action, heading = "h2") {
  return h("div.empty", h("span.emblem", icon(symbol)), h(heading, title), h("p", text), action);
}

export const homeLink = () => h("a.button", { href: "#/" }, "Go to the start");

export function failure(error, again, heading) {
  const title = { 403: "Your token does not allow this", 404: "Not found" }[error.status];
  const retry = h("button.button", { onclick: again }, icon("retry"), "Try again");
  const state = empty("alert", title ?? "This could not be loaded", error.message, title ? homeLink() : retry, heading);
  state.role = "alert";
  return state;
}

export function notice(tone, ...content) {
  const role = tone === "bad" ? "alert" : null;
  return h("div.notice", { "data-tone": tone, role }, icon(tone === "good" ? "approval" : "alert"), h("div", content));
}

export function turnFailure(code, message, reason) {
  const title = h("p", h("strong", "The turn failed "), h("code", code));
  return notice("bad", title, h("p.prose", message), reason && h("p.prose", reason));
}
