// The pieces of a conversation, shared by a live turn and a recorded one.

import { fill, h } from "../lib/dom.js";
import { isObject, parseIfStructured } from "../lib/json.js";
import { inBackground } from "../lib/polling.js";
import { icon } from "./icons.js";
import { itemsView } from "./items.js";
import { badge, notice } from "./states.js";
import { argumentsView, exactText, labelled, valueView } from "./values.js";

export const userMessage = (text, items) => h("div.said.prose", { dir: "auto" }, text, itemsView(items));

export const agentText = (text) => h("div.answer.prose", { dir: "auto" }, text);

export function handoff(from, to) {
  const names = from ? [h("strong", from), " handed off to "] : "Handed off to ";
  return h("p.handoff", icon("handoff"), h("span", names, h("strong", to)));
}

/** What the app gave `durable.emit`. */
export function progress(name, data) {
  const shown = isObject(data) ? gist(data) : data === null ? "" : brief(data);
  return h("p.progress", icon("progress"), h("strong", exactText(name)), h("span.gist", exactText(shown)));
}

/** A tool call, which opens to show its arguments. An agent tool's call also holds what that agent does. */
export class CallStep {
  #symbol = h("span", icon("tool"));
  #state = h("span.state");
  #result = h("div");
  #details;

  constructor(name, args, source) {
    const summary = h(
      "summary",
      this.#symbol,
      source && h("span.muted", `${source} ›`),
      h("code", name),
      h("span.gist", exactText(gist(args))),
      this.#state,
      icon("chevron"),
    );
    this.#details = h("details", summary, h("div.stack", labelled("Arguments", argumentsView(args)), this.#result));
    this.element = h("div.call", this.#details);
  }

  setStatus(status) {
    this.status = status;
    fill(this.#state, badge(status));
  }

  setResult(text) {
    fill(this.#result, labelled("Result", valueView(parseIfStructured(text))));
  }

  /** Events carry no results, so `load` is asked for this one when the call is open. */
  offerResult(load) {
    const show = () => {
      if (!this.#details.open) return;
      const loaded = load().then((text) => text != null && this.setResult(text));
      inBackground(loaded, (error) => fill(this.#result, notice("bad", error.message)));
    };
    this.#details.ontoggle = show;
    show();
  }

  /** Where its agent's steps go. */
  nest(agent) {
    fill(this.#symbol, icon("agent"));
    this.nested ??= this.element.appendChild(h("div.steps", { role: "group", "aria-label": `Agent ${agent}` }));
    return this.nested;
  }
}

const brief = (value) => (typeof value === "string" ? value : JSON.stringify(value)).slice(0, 120);

function gist(args) {
  const fields = isObject(args) ? Object.entries(args).slice(0, 8) : [];
  return fields.map(([name, value]) => `${name}: ${brief(value)}`).join(", ");
}

/** A session's messages as turns: `{id, timestamp, message, items, steps}`. */
export function recordedTurns(messages) {
  return [...Map.groupBy(messages, (message) => message.execution_id)].map(([id, [first, ...rest]]) => ({
    id,
    timestamp: first.timestamp,
    message: first.content,
    items: first.items,
    steps: recordedSteps(rest),
  }));
}

function recordedSteps(messages) {
  const results = new Map(messages.map(({ tool_call_id, content }) => [tool_call_id, content]));
  return h(
    "div.steps",
    messages
      .map(({ role, content, tool_calls = [], items = [] }) => [
        itemsView(items.filter(({ kind }) => kind === "hosted_call")),
        role !== "tool" && content && agentText(content),
        itemsView(items.filter(({ kind }) => kind !== "hosted_call")),
        tool_calls.map((call) => recordedCall(call, results.get(call.id) ?? "")),
      ]),
  );
}

/** The history keeps a handoff as the SDK does: a call whose result names the next agent. */
function recordedCall({ name, args }, result) {
  const target = name.startsWith("transfer_to_") && parseIfStructured(result).assistant;
  if (typeof target === "string") return handoff("", target);
  const step = new CallStep(name, args);
  step.setResult(result);
  return step.element;
}
