// Everything that is recorded of one activity.

import { costOf } from "../lib/cost.js";
import { h } from "../lib/dom.js";
import { duration, exactTime, inputParts, number, outputParts } from "../lib/format.js";
import { parseIfStructured } from "../lib/json.js";
import { changesView } from "./changes.js";
import { itemView } from "./items.js";
import { facts } from "./page-head.js";
import { badge, notice } from "./states.js";
import { argumentsView, exactText, labelled, valueView } from "./values.js";

const ACTIONS = { log_only: "logged it", modify: "changed it", require_review: "held it", block: "blocked it" };
/** The kinds of activity that a tool pod runs. */
export const POD_KINDS = ["model", "tool", "step"];
/** The kinds of activity that a person answers, and then all the kinds that are waits. */
const INTERRUPTS = ["approval", "review", "question"];
export const WAITS = [...INTERRUPTS, "sleep", "signal"];
// The labels of the input and the output, by kind.
const LABELS = {
  model: ["New input", "Output"],
  approval: ["Arguments", "Answer"],
  review: ["Input", "Answer"],
  question: ["Question", "Answer"],
  signal: ["Waits for", "Data"],
  sleep: ["Waits", "Output"],
};

/** Draws an activity's details. `status` is the one that its row shows. */
export function activityDetail(activity, status) {
  const { kind, input, output, usage, started_at, ended_at, answered_by, policy_matches, earlier_tries = [] } = activity;
  const [inputView, outputView] = kind === "model" ? [items, items] : [argumentsView, result];
  const [inputName, outputName] = LABELS[kind] ?? ["Input", "Output"];
  const onBehalf = answered_by && output?.on_behalf_of;
  return [
    facts({
      Status: badge(answered_by && status === "completed" ? (kind === "question" ? "answered" : "approved") : status),
      Agent: activity.agent,
      Model: kind === "model" && activity.name,
      [INTERRUPTS.includes(kind) ? "Asked" : "Started"]: started_at && exactTime(started_at),
      [answered_by ? "Answered" : "Ended"]: ended_at && exactTime(ended_at),
      "Answered by": answered_by,
      "On behalf of": onBehalf && exactText(onBehalf),
      "Settled by": activity.resolved_by,
      Tries: POD_KINDS.includes(kind) && number(activity.tries),
      Tokens: usage && tokens(usage),
      Cost: usage && costOf(usage),
      "Idempotency key": activity.idempotency_key && h("code.selectable", activity.idempotency_key),
      Path: h("code", activity.path),
    }),
    earlier_tries.length > 0 && labelled("Earlier tries", h("ol.tries", earlier_tries.map(earlierTry))),
    activity.error && notice("bad", h("p.prose", exactText(activity.error))),
    policy_matches.map(({ name, action, stage }) =>
      notice("warning", "Policy ", h("strong", name), ` ${ACTIONS[action] ?? action}`, stage && [" at ", h("code", stage)], "."),
    ),
    distinctNotes(activity).map((note) => notice("warning", h("p.prose", exactText(note)))),
    activity.original_input && changesView("Changed by its approver", activity.original_input, input),
    h(
      "div.sides",
      input !== null && labelled(inputName, inputView(input)),
      output !== null && labelled(outputName, outputView(output)),
    ),
    h(
      "div.sides",
      activity.instructions && labelled("Instructions", h("div.value.held", { dir: "auto" }, exactText(activity.instructions))),
      "context" in activity && labelled("Run context", valueView(activity.context)),
    ),
  ];
}

function earlierTry({ error, started_at, ended_at, usage }, index) {
  const took = started_at && ended_at && duration(Date.parse(ended_at) - Date.parse(started_at));
  const when = started_at ?? ended_at;
  const cost = usage && costOf(usage);
  const about = [when && exactTime(when), [took, usage && `Tokens: ${tokens(usage)}`, cost && `Cost: ${cost}`].map((text) => text && h("span", text))];
  return h("li", h("p.byline", h("strong", `Try ${index + 1}`), about), h("p.prose", exactText(error)));
}

function tokens(usage) {
  const withParts = (text, parts) => (parts ? `${text} (${parts})` : text);
  const taken = withParts(`${number(usage.input_tokens)} in`, inputParts(usage));
  return `${taken}, ${withParts(`${number(usage.output_tokens)} out`, outputParts(usage))}`;
}

const result = (output) => valueView(typeof output === "string" ? parseIfStructured(output) : output);

/** Draws a model's input or output, which is a list of Responses items. */
function items(list) {
  return list.length ? list.map(item) : valueView("");
}

function item(each) {
  const entry = (label, value) => h("div.item", h("small", label), value);
  if (each.type === "function_call") return entry(`Call to ${each.name}`, result(each.arguments));
  if (each.type === "function_call_output") return entry("Tool result", result(textOf(each.output)));
  if (each.type === "image_generation_call") return entry("Image", itemView({ kind: "image", item: each }));
  return entry(each.role ?? each.type, valueView(textOf(each.content) || each));
}

function textOf(content) {
  const partText = (part) => part.text ?? part.refusal ?? `[${part.filename ?? part.type}]`;
  return Array.isArray(content) ? content.map(partText).join("") : content;
}

/** Returns an activity's notes, without those that repeat the error of an earlier try. */
export function distinctNotes({ notes, earlier_tries = [] }) {
  return notes.filter((note) => !earlier_tries.some(({ error }) => note.endsWith(error)));
}
