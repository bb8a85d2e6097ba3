// Draws a turn's events as they arrive.

import { fill, h } from "../lib/dom.js";
import { itemsView, itemView } from "./items.js";
import { agentText, CallStep, handoff, progress, RunStep } from "./steps.js";

// A workflow's run has its path in place of a call id.
const RUN_PATH = /(^|\/)run:/;

export class Transcript {
  element = h("div.steps");
  // Calls by their id, and runs by their path.
  #calls = new Map();
  // The nested agents and the runs that are going on: their source, by id.
  #running = new Map();
  // Each source's text nodes, by call id.
  #texts = new Map();
  // The items that are drawn, as JSON.
  #items = new Set();
  // Says why nothing is happening, until something does.
  #waiting = h("p.waiting.muted", { role: "status" });
  #resultOf;

  /** `resultOf` fetches a call's result by its id. */
  constructor(resultOf) {
    this.#resultOf = resultOf;
  }

  apply({ chunk_type, content, metadata }) {
    const { tool_call_id: id, source } = metadata;
    const home = this.#homeOf(source) ?? this.element;
    if (chunk_type !== "reset") this.#waiting.remove();
    switch (chunk_type) {
      case "status":
        return home.append(fill(this.#waiting, metadata.message));
      case "reasoning":
        return this.#reason(this.#calls.get(id)?.nested ?? this.element, content);
      case "item":
        return this.#show(home, metadata);
      case "text":
        return this.#write(id, content);
      case "reset":
        return this.#drop(id, metadata.drop);
      case "tool_call": {
        const step = new CallStep(metadata.tool_name, metadata.args, !this.#homeOf(source) && source);
        step.setStatus("running");
        this.#calls.set(id, step);
        return home.append(step.element);
      }
      case "tool_result":
        this.#calls.get(id)?.offerResult(() => this.#resultOf(id));
        return this.#calls.get(id)?.setStatus(metadata.status);
      case "subagent_start":
        this.#running.set(id, source);
        return RUN_PATH.test(id) ? this.#beginRun(id, source) : this.#calls.get(id)?.nest(metadata.subagent_name);
      case "subagent_end":
        // The event does not say whether the run failed.
        if (RUN_PATH.test(id)) this.#calls.get(id)?.setStatus("ended");
        return this.#running.delete(id);
      case "handoff":
        return home.append(handoff(metadata.from_agent, metadata.to_agent));
      case "progress":
        return home.append(progress(metadata.name, metadata.data));
    }
  }

  /** A run begins again after each of its waits. */
  #beginRun(path, source) {
    if (!this.#calls.has(path)) this.element.append(this.#calls.set(path, new RunStep(source)).get(path).element);
    this.#calls.get(path).setStatus("running");
  }

  /** An answer that was held back, or that a tool or a workflow gave, comes only with the ending. */
  conclude(answer, items = []) {
    const written = (this.#texts.get("") ?? []).map((node) => node.data).join("");
    if (!written.endsWith(answer)) this.#write("", answer);
    for (const each of items) if (!this.#items.has(JSON.stringify(each.item))) this.#show(this.element, each);
  }

  /** Gives every call that has no outcome this status. */
  markUnfinished(status) {
    this.#waiting.remove();
    for (const step of this.#calls.values()) {
      if (!["completed", "failed", "rejected", "ended"].includes(step.status)) step.setStatus(status);
    }
  }

  /** A call's event names only its agent's tool, so it has no sure home while that tool runs twice. */
  #homeOf(source) {
    if (!source) return this.element;
    const ids = [...this.#running].filter(([, name]) => name === source);
    return ids.length === 1 ? this.#calls.get(ids[0][0])?.nested : null;
  }

  #show(home, { kind, item }) {
    this.#items.add(JSON.stringify(item));
    if (home.lastChild?.matches(".items")) home.lastChild.append(itemView({ kind, item }));
    else home.append(itemsView([{ kind, item }]));
  }

  #reason(home, text) {
    if (!home.lastChild?.matches(".reasoning")) home.append(h("p.reasoning.prose.muted", { dir: "auto" }));
    home.lastChild.append(text);
  }

  #write(id, text) {
    const home = this.#calls.get(id)?.nested ?? this.element;
    const nodes = this.#texts.get(id) ?? this.#texts.set(id, []).get(id);
    if (nodes.length && nodes.at(-1).parentNode === home.lastChild) return nodes.at(-1).appendData(text);
    nodes.push(new Text(text));
    home.append(agentText(nodes.at(-1)));
  }

  /** `count` is in code points, and a string's length is not. */
  #drop(id, count) {
    const nodes = this.#texts.get(id) ?? [];
    while (count > 0 && nodes.length) {
      const points = [...nodes.at(-1).data];
      if (points.length > count) nodes.at(-1).data = points.slice(0, -count).join("");
      else nodes.pop().parentNode.remove();
      count -= points.length;
    }
  }
}
