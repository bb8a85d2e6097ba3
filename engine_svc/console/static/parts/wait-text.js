// An approval, a review or a question in words: what was asked, what was answered, and what followed.

import { h } from "../lib/dom.js";
import { isObject } from "../lib/json.js";
import { changesView } from "./changes.js";
import { itemsView } from "./items.js";
import { STATUSES } from "./states.js";
import { argumentsView, exactText, labelled, valueView } from "./values.js";

export const KINDS = { approval: "Approval", review: "Review", question: "Question" };
const CALL_STATES = {
  pending: "has not run yet",
  running: "is running",
  completed: "completed",
  failed: "failed",
  unknown: "has an unknown outcome",
  cancelled: "was cancelled",
  blocked: "was blocked by a policy",
  rejected: "was refused by a guardrail",
  skipped: "never ran",
};
const TURN_STATES = {
  pending: "has the answer",
  running: "is running",
  suspended: "is waiting",
  completed: "completed",
  error: "failed",
  cancelled: "was cancelled",
};

/** Returns an interrupt's kind, which one that came inside an execution does not name. */
export const kindOf = ({ value }) => (value.question ? "question" : value.guardrail_review ? "review" : "approval");

export function requestView({ value: { tool_call: call, guardrail_review: review, question } }) {
  if (call) return argumentsView(call.args);
  return review ? h("p.muted", review.reason) : h("div.value.held", { dir: "auto" }, exactText(question.prompt));
}

export function heldResponseView({ text, reasoning, items, tool_calls }) {
  return [
    text && labelled("Held response", h("div.value.held", exactText(text))),
    reasoning && labelled("Its reasoning", h("div.value", exactText(reasoning))),
    items && labelled("It also holds", itemsView(items)),
    tool_calls.map(({ name, args }) => labelled(["It calls ", exactText(name)], argumentsView(args))),
  ];
}

export const notesOf = (answer = {}) => [answer.rejection_message, answer.reviewer_notes, answer.note].filter(Boolean);

/** Draws an answer. `who` is the name to show for the token that gave it. */
export function answerView({ value, decision, answer = {} }, who) {
  const { args, answer: reply, on_behalf_of: person } = answer;
  const isStructured = isObject(reply) || Array.isArray(reply);
  const changes = args && changesView("Changed before it was approved", value.tool_call.args, args);
  const verdict = [STATUSES[decision][0], changes && " with changes", ` by ${who}`, person && [" on behalf of ", exactText(person)], "."];
  return [
    h(
      "p.prose",
      h("strong", { "data-tone": STATUSES[decision][1] }, verdict),
      reply !== undefined && !isStructured && [" ", plainReply(reply)],
      notesOf(answer).map((text) => [" “", h("bdi", text), "”"]),
    ),
    isStructured && valueView(reply),
    changes,
  ];
}

function plainReply(reply) {
  if (typeof reply === "boolean") return reply ? "Yes" : "No";
  return exactText(typeof reply === "string" ? `“${reply}”` : JSON.stringify(reply));
}

/** Returns why an interrupt closed with no answer. */
export function whyUnanswered({ outcome }, deadline) {
  if (!outcome) return "Its turn has been deleted, or your token no longer reaches it.";
  if (outcome.status === "cancelled") return "Its turn was cancelled.";
  if (deadline && (outcome.error_code === "timeout" || Date.parse(deadline) <= Date.now())) return "Nobody answered in time.";
  return outcome.status === "error" ? "Its turn failed." : "Its turn went on without an answer.";
}

/** Returns the status of an approved call, or false. A rejected call's status would add nothing. */
const approvedCall = ({ decision, outcome }) => decision === "approved" && outcome?.call_status;

/** Whether the answer did not have the effect that it was meant to have. */
export function didNotTakeEffect(interrupt) {
  const { decision, outcome } = interrupt;
  const call = approvedCall(interrupt);
  return Boolean(call && !["pending", "running", "completed"].includes(call)) || (decision !== "rejected" && outcome?.status === "error");
}

export function outcomeView(interrupt) {
  const { outcome } = interrupt;
  if (!outcome) return h("p.followed", "The record of its turn is no longer available.");
  const call = approvedCall(interrupt);
  return h(
    "p.followed",
    { "data-tone": didNotTakeEffect(interrupt) && "bad" },
    call && `The call ${CALL_STATES[call] ?? call}. `,
    `The turn ${TURN_STATES[outcome.status] ?? outcome.status}`,
    outcome.error_code && [" with ", h("code", outcome.error_code)],
    ".",
  );
}
