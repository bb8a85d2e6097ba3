// One session: its history, a branch from any turn, and delete.

import { may } from "../lib/access.js";
import { post, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { isOpen, number, time } from "../lib/format.js";
import { href, sessionHref } from "../lib/routes.js";
import { loadSession } from "../lib/sessions.js";
import { action, confirmed } from "../parts/actions.js";
import { icon } from "../parts/icons.js";
import { timelineLink } from "../parts/live-turn.js";
import { facts, trail } from "../parts/page-head.js";
import { forgetChat } from "../parts/sidebar.js";
import { empty, notice } from "../parts/states.js";
import { recordedTurns, userMessage } from "../parts/steps.js";

export async function session({ id, query, signal }) {
  const found = await loadSession(id, query, signal);
  const turns = recordedTurns(found.messages);
  const problems = h("div");
  const buttons = h(
    "div.buttons",
    may("admin") && h("button.button", { onclick: action(problems, () => erase(id)) }, icon("trash"), "Delete"),
    h("a.button.primary", { href: sessionHref("chat", found) }, icon("chat"), "Open in chat"),
  );
  const title = turns[0]?.message ?? found.last?.message_preview ?? "Session";
  return h(
    "div.page.narrow",
    trail("sessions", "Sessions", id),
    h("header", h("h1.clamped", { dir: "auto" }, title.slice(0, 500)), buttons),
    problems,
    facts({
      App: found.app,
      User: found.user_id,
      Turns: number(turns.length),
      Executions: h("a", { href: href("executions", "", { session_id: id }) }, "Show all"),
    }),
    turns.map((turn, index) => turnCard(id, turn, index)),
    !turns.length && h("div.card", empty("sessions", "No completed turn", "A turn joins the history when it completes.")),
    found.last && found.last.status !== "completed" && unfinished(found.last),
  );
}

function turnCard(sessionId, { id, timestamp, message, items, steps }, index) {
  const problems = h("div");
  const branch = action(problems, async () => {
    location.hash = sessionHref("chat", await post(`sessions/${sessionId}/branches`, { execution_id: id }));
  });
  const title = "Start a new session that has the history up to the end of this turn";
  return h(
    "article.card",
    { "aria-label": `Turn ${index + 1}` },
    h(
      "header",
      h("h2", `Turn ${index + 1}`),
      time(timestamp),
      h("div.buttons", timelineLink(id), h("button.button.quiet", { onclick: branch, title }, icon("branch"), "Branch")),
    ),
    h("div.turn", problems, userMessage(message, items), steps),
  );
}

function unfinished(last) {
  const link = h("a", { href: href("executions", last.execution_id) }, "latest turn");
  const state = isOpen(last) ? "is still open" : last.status === "error" ? "failed" : "was cancelled";
  return notice("neutral", "The ", link, ` ${state}, so it is not in the history.`);
}

async function erase(id) {
  const question = {
    title: "Delete this session?",
    text: "Its conversation, executions and activities are erased for good. Its branches stay.",
    yes: "Delete session",
    no: "Keep it",
  };
  if (!(await confirmed(question))) return;
  await remove(`sessions/${id}`);
  forgetChat(id);
  location.replace(href("sessions"));
}
