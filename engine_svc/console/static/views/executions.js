// The list of executions.

import { may } from "../lib/access.js";
import { costOf } from "../lib/cost.js";
import { h } from "../lib/dom.js";
import { count, elapsed, preview, time } from "../lib/format.js";
import { href } from "../lib/routes.js";
import { appFilter, choiceFilter, textFilter, timeFilter } from "../parts/filters.js";
import { pagedList } from "../parts/paged-list.js";
import { empty, executionStatus, STATUSES } from "../parts/states.js";
import { personView } from "../parts/values.js";

const FILTERED = ["pending", "running", "suspended", "completed", "error", "cancelled"];

export function executions({ query, signal }) {
  const start = may("invoke") && h("a.button", { href: href("chat") }, "Start a chat");
  return pagedList({
    name: "executions",
    title: "Executions",
    about: "One for each turn, newest first.",
    filters: [
      textFilter("q", "Search", "Message, user or id"),
      choiceFilter("status", "Status", FILTERED.map((status) => [status, STATUSES[status][0]])),
      appFilter(query),
      textFilter("user_id", "User"),
      query.session_id && textFilter("session_id", "Session"),
      timeFilter(query),
    ],
    columns: {
      Message: ["main", (each) => [link(each), each.error_code && h("code.fault", each.error_code)]],
      Status: ["status", executionStatus],
      App: ["name.wide", (each) => each.app],
      User: ["person", (each) => personView(each.user_id)],
      Started: ["date", (each) => time(each.created_at)],
      Duration: ["figure.wide", elapsed],
      Cost: ["figure.cost.wide", ({ usage }) => [costOf(usage), h("small", count(usage.total_tokens, "token"))]],
    },
    whenEmpty: empty("executions", "No executions yet", "Each message to an app starts one.", start),
    query,
    signal,
  });
}

function link(execution) {
  return h("a", { href: href("executions", execution.execution_id), dir: "auto" }, preview(execution).trim() || execution.execution_id);
}
