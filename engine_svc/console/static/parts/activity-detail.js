// Everything that is recorded of one activity.

import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { parseIfStructured } from "../lib/json.js";
import { itemView } from "./items.js";
import { facts } from "./page-head.js";
import { badge, notice } from "./states.js";
import { argumentsView, exactText, labelled, valueView } from "./values.js";

const ACTIONS = { log_only: "logged it", modify: "changed it", require_review: "held it", block: "blocked it" };
/** The activities that a tool pod runs. */
export const POD_KINDS = ["model", "tool", "step"];
const WAIT_SIDES = { question: ["Question", "Answer"], signal: ["Waits for", "Data"], sleep: ["Waits"] };
const CLOCK = { hour: "numeric", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3 };

export function activityDetail(activity) {
  const { kind, input, output, usage, started_at, policy_matches, notes } = activity;
  const [inputView, outputView] = kind === "model" ? [items, items] : [argumentsView, result];
  const names = { model: ["New input", "Output"], approval: ["Arguments", "Answer"], review: ["", "Answer"], ...WAIT_SIDES };
  const [inputName, outputName] = names[kind] ?? ["Input", "Output"];
  return [
    facts({
      Status: badge(activity.status),
      Agent: activity.agent,
      Model: kind === "model" && activity.name,
      Started: started_at && h("time", { title: started_at }, new Date(started_at).toLocaleTimeString(undefined, CLOCK)),
      Tries: POD_KINDS.includes(kind) && number(activity.tries),
      Tokens: usage && tokens(usage),
      "Answered by": activity.answered_by,
      Path: h("code", activity.path),
    }),
    activity.error && notice("bad", h("p.prose", exactText(activity.error))),
    policy_matches.map(({ name, action, stage }) =>
      notice("warning", "Policy ", h("strong", name), ` ${ACTIONS[action] ?? action}`, stage && [" at ", h("code", stage)], "."),
    ),
    notes.map((note) => notice("warning", h("p.prose", exactText(note)))),
    h(
      "div.sides",
      input !== null && labelled(inputName, inputView(input)),
      output !== null && labelled(outputName, outputView(output)),
    ),
  ];
}

function tokens({ input_tokens, cached_tokens, output_tokens, reasoning_tokens }) {
  const part = (value, what) => (value ? ` (${number(value)} ${what})` : "");
  const taken = `${number(input_tokens)} in${part(cached_tokens, "cached")}`;
  return `${taken}, ${number(output_tokens)} out${part(reasoning_tokens, "reasoning")}`;
}

const result = (output) => valueView(typeof output === "string" ? parseIfStructured(output) : output);

/** A model's input or output, in the form of the Responses API. */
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
