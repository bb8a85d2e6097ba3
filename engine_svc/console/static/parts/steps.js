// The pieces of a conversation, shared by a live turn and a recorded one.

import { fill, h } from "../lib/dom.js";
import { time } from "../lib/format.js";
import { isObject, parseIfStructured } from "../lib/json.js";
import { inBackground } from "../lib/polling.js";
import { icon } from "./icons.js";
import { itemsView } from "./items.js";
import { badge, notice } from "./states.js";
import { argumentsView, exactText, labelled, valueView } from "./values.js";

/** A workflow's turn may have begun with no message. */
export const userMessage = (text, items) =>
  Boolean(text || items?.length) && h("div.said.prose", { dir: "auto" }, text, itemsView(items));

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

/** A turn's timers and signals, as the end of a sentence that begins "Waiting for". */
export function timersAndSignals(waits) {
  const one = ({ kind, name, until }) => [kind === "signal" ? ["the signal ", h("code", name)] : "a timer", until && [" until ", time(until)]];
  return waits.map((wait, index) => [index > 0 && ", and ", one(wait)]);
}

/** One run of an agent by workflow code. It holds what that agent does. */
export class RunStep {
  #state = h("span.state");
  nested;

  constructor(source) {
    this.nested = h("div.steps", { role: "group", "aria-label": `Run ${source}` });
    this.element = h("div.call", h("header", h("span", icon("run")), h("code", source), h("span.gist"), this.#state), this.nested);
  }

  setStatus(status) {
    this.status = status;
    fill(this.#state, status !== "ended" && badge(status));
  }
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
  return [...Map.groupBy(messages, (message) => message.execution_id)].map(([id, turn]) => {
    // A workflow that writes the conversation itself may begin with any message.
    const asked = turn[0].role === "user" ? turn[0] : { content: "" };
    const steps = recordedSteps(turn.filter((each) => each !== asked));
    return { id, timestamp: turn[0].timestamp, message: asked.content, items: asked.items, steps };
  });
}

function recordedSteps(messages) {
  const results = new Map(messages.map(({ tool_call_id, content }) => [tool_call_id, content]));
  return h(
    "div.steps",
    messages
      .map(({ role, content, tool_calls = [], items = [] }) => [
        itemsView(items.filter(({ kind }) => kind === "hosted_call")),
        role !== "tool" && content && (role === "user" ? userMessage : agentText)(content),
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
