// The page of one session: all of its turns, with buttons to branch from a completed turn and to delete it.

import { may } from "../lib/access.js";
import { ignoreStatus, post, remove } from "../lib/api.js";
import { cachedRenderer, h } from "../lib/dom.js";
import { number, time } from "../lib/format.js";
import { isObject } from "../lib/json.js";
import { newKey } from "../lib/keys.js";
import { href, sessionHref } from "../lib/routes.js";
import { loadSession } from "../lib/sessions.js";
import { action, confirmed } from "../parts/actions.js";
import { Conversation } from "../parts/conversation.js";
import { icon } from "../parts/icons.js";
import { breadcrumbs, facts } from "../parts/page-head.js";
import { forgetChat } from "../parts/sidebar.js";
import { empty } from "../parts/states.js";
import { valueView } from "../parts/values.js";

export async function session({ id, signal }) {
  const found = await loadSession(id, signal);
  const [title, problems, summary] = [h("h1.clamped", { dir: "auto" }, "Session"), h("div"), h("div.stack")];
  const drawSummary = cachedRenderer(summary);
  const conversation = new Conversation(found, { signal, onChange: summarize, frame });

  function frame(turn, record, position) {
    if (position === 1 && record.message.trim()) title.textContent = record.message.slice(0, 500);
    return turnCard(id, turn, record, position);
  }

  function summarize() {
    const [{ app, user_id, agent, context }, turns] = [conversation.session, conversation.turns.length];
    const executions = h("a", { href: href("executions", "", { session_id: id }) }, "Show all");
    drawSummary([turns, agent, context], () => [
      facts({ App: app, User: user_id, Agent: agent, Turns: number(turns), Executions: executions }),
      isObject(context) && Object.keys(context).length > 0 && h("details.context", h("summary", "Run context", icon("chevron")), valueView(context)),
      !turns && h("div.card", empty("sessions", "No turns", "This session has no messages on record.")),
    ]);
  }

  await conversation.load();
  conversation.watch();
  const buttons = h(
    "div.buttons",
    may("admin") && h("button.button", { onclick: action(problems, () => erase(id)) }, icon("trash"), "Delete"),
    may("invoke") && h("a.button.primary", { href: sessionHref("chat", found) }, icon("chat"), "Open in chat"),
  );
  return h("div.page.narrow", breadcrumbs("sessions", "Sessions", id), h("header", title, buttons), problems, summary, conversation.element);
}

function turnCard(sessionId, turn, { id, timestamp }, position) {
  const problems = h("div.stack");
  // A click after a lost reply has the same key, and so finds the branch that the first one made.
  const headers = { "Idempotency-Key": newKey() };
  const onclick = action(problems, async () => {
    location.hash = sessionHref("chat", await post(`sessions/${sessionId}/branches`, { execution_id: id }, {}, { headers }));
  });
  const title = "Start a new session that has the history up to the end of this turn";
  const branch = may("invoke") && h("button.button.quiet.branch", { onclick, title }, icon("branch"), "Branch");
  const header = h("header", h("h2", `Turn ${position}`), timestamp && time(timestamp), h("div.buttons", branch));
  return h("article.card", { "aria-label": `Turn ${position}` }, header, problems, turn);
}

async function erase(id) {
  const question = {
    title: "Delete this session?",
    text: "Its conversation, executions and activities are erased for good. Its branches stay.",
    yes: "Delete session",
    no: "Keep it",
  };
  if (!(await confirmed(question))) return;
  // The session is already gone if the reply to an earlier click was lost.
  await remove(`sessions/${id}`).catch(ignoreStatus(404));
  forgetChat(id);
  location.replace(href("sessions"));
}
