// The list of sessions.

import { access, may } from "../lib/access.js";
import { h } from "../lib/dom.js";
import { count, preview, time } from "../lib/format.js";
import { href, sessionHref } from "../lib/routes.js";
import { appFilter, textFilter } from "../parts/filters.js";
import { pagedList } from "../parts/paged-list.js";
import { empty } from "../parts/states.js";
import { personView } from "../parts/values.js";

export function sessions({ query, signal }) {
  const start = may("invoke") && h("a.button", { href: href("chat") }, "Start a chat");
  return pagedList({
    name: "sessions",
    title: "Sessions",
    about: "One for each conversation, newest first.",
    filters: [appFilter(query), textFilter("user_id", "User")],
    columns: {
      "Latest message": ["main", link],
      State: ["status", state],
      App: ["name.wide", (each) => each.app],
      User: ["person", (each) => personView(each.user_id)],
      Started: ["date", (each) => time(each.created_at)],
      Length: ["length", (each) => count(each.turns, "completed turn")],
    },
    whenEmpty: empty("sessions", "No sessions yet", "A user's first message starts one.", start),
    query,
    signal,
  });
}

function link(session) {
  // Only a workflow has turns with no message.
  const isWorkflow = access.apps.some(({ name, is_workflow }) => name === session.app && is_workflow);
  const title = preview(session).trim() || (session.turns && !isWorkflow ? "A new branch" : "No message");
  return [h("a", { href: sessionHref("sessions", session) }, title), h("code", session.session_id)];
}

function state({ open_execution_id: open }) {
  return h("span.badge", { "data-tone": open ? "active" : "neutral" }, open ? "In a turn" : "Idle");
}
