// The approvals, reviews and questions that have been answered: who decided what, when, and what followed.

import { maySeeTurns } from "../lib/access.js";
import { h } from "../lib/dom.js";
import { duration, exactTime, time } from "../lib/format.js";
import { href } from "../lib/routes.js";
import { changesBetween } from "../parts/changes.js";
import { timeFilter } from "../parts/filters.js";
import { inboxFilters, inboxTabs } from "../parts/inbox-head.js";
import { facts } from "../parts/page-head.js";
import { pagedList } from "../parts/paged-list.js";
import { badge, empty } from "../parts/states.js";
import { exactText, labelled, oneLine, personView } from "../parts/values.js";
import { answerView, KINDS, notesOf, outcomeView, requestView } from "../parts/wait-text.js";

export function answered({ query, signal }) {
  return pagedList({
    name: "interrupts",
    noun: "answers",
    fixed: { status: "answered" },
    address: (given) => href("inbox", "answered", given),
    title: "Inbox",
    about: "Who answered what, and what followed, newest first",
    tabs: inboxTabs("answered"),
    filters: [inboxFilters(query), timeFilter(query)],
    columns: {
      Request: ["main", request],
      Decision: ["status", decision],
      By: ["answerer", by],
      User: ["person.wide", (each) => personView(each.user_id)],
      Answered: ["date", (each) => time(each.answered_at)],
      "What followed": ["sentence.wide", outcomeView],
    },
    detail,
    whenEmpty: empty("approval", "Nothing has been answered yet", "Each answer to an approval, a review or a question is kept here."),
    query,
    signal,
  });
}

function request({ kind, value: { tool_call: call, question, guardrail_review: review }, answer }) {
  const about = call ? oneLine(answer?.args ?? call.args ?? {}) : question ? question.prompt.slice(0, 200) : review.guardrails.map(({ name }) => name).join(", ");
  return [h("strong", call ? exactText(call.name) : KINDS[kind]), h("small", exactText(about))];
}

function decision({ decision, value, answer }) {
  const isEdited = answer?.args && changesBetween(value.tool_call.args, answer.args).length > 0;
  return h("span.statuses", badge(decision), isEdited && h("span.tag", "edited"), notesOf(answer).length > 0 && h("span.tag", "note"));
}

const by = ({ answered_by, answer }) => [answered_by, answer?.on_behalf_of && h("small", " for ", personView(answer.on_behalf_of))];

function detail(interrupt) {
  const { kind, value, app, user_id, agent, asked_at, answered_at, answered_by, execution_id, outcome } = interrupt;
  const id = h("code", execution_id);
  // Deleting a session erases what was asked, but not who decided what.
  const isErased = !outcome && (value.tool_call ? value.tool_call.args == null : value.question && !value.question.prompt);
  return h(
    "div.detail",
    facts({
      App: app,
      User: user_id && h("bdi", user_id),
      Agent: agent,
      Asked: asked_at && exactTime(asked_at),
      Answered: exactTime(answered_at),
      Waited: asked_at && duration(Date.parse(answered_at) - Date.parse(asked_at)),
      Execution: outcome && maySeeTurns() ? h("a", { href: href("executions", execution_id) }, id) : id,
    }),
    h(
      "div.sides",
      labelled(kind === "approval" ? "The model's arguments" : KINDS[kind], isErased ? h("p.value.muted", "Erased with its session") : requestView(interrupt)),
      labelled("Answer", h("div.outcome", answerView(interrupt, answered_by), outcomeView(interrupt))),
    ),
  );
}
