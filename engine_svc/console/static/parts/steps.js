// The pieces of a turn: messages, calls, runs, handoffs and progress.

import { fill, h } from "../lib/dom.js";
import { time } from "../lib/format.js";
import { isObject, parseIfStructured } from "../lib/json.js";
import { icon } from "./icons.js";
import { itemsView } from "./items.js";
import { RichText } from "./rich-text.js";
import { badge } from "./states.js";
import { argumentsView, exactText, labelled, oneLine, valueView } from "./values.js";

/** Draws the user's message, if there is one. A workflow's turn may begin without. */
export const userMessage = (text, items) =>
  Boolean(text || items?.length) && h("div.said.prose", { dir: "auto" }, text, itemsView(items));

/** Draws a workflow's input field by field, as it was typed into the form. */
export function workflowInput(text, items) {
  const input = parseIfStructured(text);
  if (isObject(input)) return h("div.said.input", valueView(input, "No fields"));
  return userMessage(text, items) || h("div.said.muted", "Started with no input");
}

export const agentText = (text) => new RichText(h("div.answer"), text).element;

export function handoff(from, to) {
  const names = from ? [h("strong", from), " handed off to "] : "Handed off to ";
  return h("p.handoff", icon("handoff"), h("span", names, h("strong", to)));
}

/** Draws a progress event, which the app sent with `durable.emit`. */
export function progress(name, data) {
  const line = [icon("progress"), h("strong", exactText(name)), h("span.gist", exactText(data === null ? "" : oneLine(data)))];
  if (data === null) return h("p.progress", line);
  return h("details.emitted", h("summary.progress", line), valueView(data));
}

/** Describes a turn's timers and signals, as the end of a sentence that begins "Waiting for". */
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
  #answer = h("p.decision");
  #edited = h("div");
  #result = h("div");
  #items = h("div");
  #gist = h("span.gist");

  constructor(name, args, source) {
    const summary = h(
      "summary",
      this.#symbol,
      source && h("span.muted", `${source} ›`),
      h("code", name),
      fill(this.#gist, exactText(oneLine(args ?? {}))),
      this.#state,
      icon("chevron"),
    );
    const body = h("div.stack", labelled("Arguments", argumentsView(args)), this.#edited, this.#result);
    this.element = h("div.call", h("details", summary, body), this.#answer, this.#items);
  }

  setStatus(status) {
    this.status = status;
    fill(this.#state, badge(status));
  }

  /** Shows the call's result. `items` are the images and files in it. */
  setResult(text, items) {
    fill(this.#result, labelled("Result", valueView(parseIfStructured(text))));
    fill(this.#items, itemsView(items));
  }

  /** Says who answered its approval, and with which arguments it was approved. */
  setAnswer({ status, answered_by, on_behalf_of, edited_args }) {
    if (!answered_by) return;
    fill(
      this.#answer,
      status === "rejected" ? "Rejected by " : "Approved by ",
      h("strong", exactText(answered_by)),
      on_behalf_of && [" for ", h("strong", exactText(on_behalf_of))],
      edited_args && ", with edited arguments",
    );
    if (!edited_args) return;
    fill(this.#gist, exactText(oneLine(edited_args)));
    fill(this.#edited, labelled("Arguments as approved", argumentsView(edited_args)));
  }

  /** Marks the call as an agent tool's, and returns the element for that agent's steps. */
  nest(agent) {
    fill(this.#symbol, icon("agent"));
    this.nested ??= this.element.appendChild(h("div.steps", { role: "group", "aria-label": `Agent ${agent}` }));
    return this.nested;
  }
}
