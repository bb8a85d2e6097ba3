// Draws what a turn did: from its events as they arrive, or from its messages in the session's history.

import { h } from "../lib/dom.js";
import { parseIfStructured } from "../lib/json.js";
import { icon } from "./icons.js";
import { itemsView, itemView } from "./items.js";
import { RichText } from "./rich-text.js";
import { CallStep, handoff, progress, RunStep, userMessage } from "./steps.js";

// A workflow's run has its path in place of a call id.
const RUN_PATH = /(^|\/)run:/;
// The id of a message that was never finished.
const CUT_OFF = "cut off";

export class Transcript {
  element = h("div.steps");
  // Calls by their id, and runs by their path.
  #calls = new Map();
  // The source of each nested agent and run that is in progress, by its id.
  #running = new Map();
  // Each source's messages as `{id, view}`, by call id.
  #texts = new Map();
  // The view in each element that holds a summary of reasoning.
  #reasonings = new Map();
  // The items that are drawn, as JSON.
  #items = new Set();

  /** The last message of the main agent or the workflow, as it was written. */
  get answer() {
    return this.#texts.get("")?.at(-1)?.view.text ?? "";
  }

  get hasCalls() {
    return this.#calls.size > 0;
  }

  apply({ chunk_type, content, metadata }) {
    const { tool_call_id: id, source } = metadata;
    const container = this.#containerOf(source) ?? this.element;
    switch (chunk_type) {
      case "reasoning":
        return this.#reason(id, content);
      case "item":
        return this.#show(container, metadata);
      case "text":
        return this.#write(id, content, metadata.message_id);
      case "reset":
        return this.#drop(id, metadata.drop);
      case "tool_call": {
        const step = new CallStep(metadata.tool_name, metadata.args, !this.#containerOf(source) && source);
        step.setStatus("running");
        this.#calls.set(id, step);
        return container.append(step.element);
      }
      case "tool_result":
        if ("output" in metadata) this.#calls.get(id)?.setResult(metadata.output);
        return this.#calls.get(id)?.setStatus(metadata.status);
      case "subagent_start":
        this.#running.set(id, source);
        return RUN_PATH.test(id) ? this.#beginRun(id, source) : this.#calls.get(id)?.nest(metadata.subagent_name);
      case "subagent_end":
        // The event does not say whether the run failed.
        if (RUN_PATH.test(id)) this.#calls.get(id)?.setStatus("ended");
        return this.#running.delete(id);
      case "handoff":
        return container.append(handoff(metadata.from_agent, metadata.to_agent));
      case "progress":
        return container.append(progress(metadata.name, metadata.data));
    }
  }

  /** Draws a turn from its messages, in place of its events. They lack its progress and its nested agents' work. */
  showMessages(messages) {
    const results = new Map(messages.map(({ tool_call_id, content }) => [tool_call_id, content]));
    for (const { id, role, content, reasoning, tool_calls = [], items = [] } of messages) {
      if (role === "user") this.element.append(userMessage(content, items) || "");
      if (role === "user" || role === "tool") continue;
      if (reasoning) this.#reason("", reasoning);
      for (const each of items) if (each.kind === "hosted_call") this.#show(this.element, each);
      if (content) this.#write("", content, id);
      for (const each of items) if (each.kind !== "hosted_call") this.#show(this.element, each);
      for (const call of tool_calls) this.#showCall(call, results.get(call.id) ?? "");
    }
  }

  /**
   * Draws a call from the history. A handoff is stored there as the SDK stores it: as a call whose result
   * names the next agent.
   */
  #showCall({ id, name, args }, result) {
    const target = name.startsWith("transfer_to_") && parseIfStructured(result).assistant;
    if (typeof target === "string") return this.element.append(handoff("", target));
    this.element.append(this.#calls.set(id, new CallStep(name, args)).get(id).element);
  }

  /**
   * Adds the details of the calls that only the history has. The history's statuses are used only if it
   * `isCurrent`.
   */
  annotate(messages, isCurrent) {
    for (const { tool_calls = [], tool_call_id, content, items } of messages) {
      this.#calls.get(tool_call_id)?.setResult(content, items);
      for (const { id, state } of tool_calls.filter((call) => call.state)) {
        this.#calls.get(id)?.setAnswer(state);
        if (isCurrent) this.#calls.get(id)?.setStatus(state.status);
      }
    }
  }

  /** Shows a workflow's run as running. Its start event comes again after each of its waits. */
  #beginRun(path, source) {
    if (!this.#calls.has(path)) this.element.append(this.#calls.set(path, new RunStep(source)).get(path).element);
    this.#calls.get(path).setStatus("running");
  }

  /**
   * Adds the final answer and its items, unless they were streamed. An answer that was held back, or that a
   * tool or a workflow gave, comes only with the last event.
   */
  conclude(answer, items = []) {
    this.#endWith(answer, "ending");
    for (const each of items) if (!this.#items.has(JSON.stringify(each.item))) this.#show(this.element, each);
  }

  /** Adds the text that a turn had when it failed or was cancelled, unless its events included that. */
  showCutOff(text) {
    this.#endWith(text, CUT_OFF);
  }

  /** Removes the text that `showCutOff` added, because a retry writes it again. */
  dropCutOff() {
    const messages = this.#texts.get("") ?? [];
    if (messages.at(-1)?.id === CUT_OFF) messages.pop().view.element.remove();
  }

  #endWith(text, id) {
    const written = (this.#texts.get("") ?? []).map(({ view }) => view.text).join("");
    if (!written.endsWith(text)) this.#write("", text, id);
  }

  /** Gives every call that has no outcome this status, and draws any text that has yet to be drawn. */
  markUnfinished(status) {
    for (const step of this.#calls.values()) {
      if (!["completed", "failed", "rejected", "ended"].includes(step.status)) step.setStatus(status);
    }
    for (const { view } of [...this.#texts.values()].flat()) view.flush();
    for (const view of this.#reasonings.values()) view.flush();
  }

  /**
   * Returns the element for a source's steps. An event names only its agent tool, so this returns null while
   * that tool is running twice.
   */
  #containerOf(source) {
    if (!source) return this.element;
    const ids = [...this.#running].filter(([, name]) => name === source);
    return ids.length === 1 ? this.#calls.get(ids[0][0])?.nested : null;
  }

  #show(container, { kind, item }) {
    this.#items.add(JSON.stringify(item));
    if (container.lastElementChild?.matches(".items")) container.lastElementChild.append(itemView({ kind, item }));
    else container.append(itemsView([{ kind, item }]));
  }

  #reason(callId, text) {
    const container = this.#calls.get(callId)?.nested ?? this.element;
    if (this.#reasonings.has(container.lastChild)) return this.#reasonings.get(container.lastChild).append(text);
    const view = new RichText(h("div"), text);
    container.append(h("details.reasoning", { open: true }, h("summary", "Reasoning", icon("chevron")), view.element));
    this.#reasonings.set(container.lastChild, view);
  }

  #write(callId, text, id) {
    const container = this.#calls.get(callId)?.nested ?? this.element;
    const messages = this.#texts.get(callId) ?? this.#texts.set(callId, []).get(callId);
    const last = messages.at(-1);
    // An engine of an older release, which may own the turn, gives no id.
    if (last && last.id === id && (id || last.view.element === container.lastChild)) return last.view.append(text);
    messages.push({ id, view: new RichText(container.appendChild(h("div.answer")), text) });
  }

  /**
   * Removes text from the end of a source's messages. `count` is in code points, which a string's length is
   * not.
   */
  #drop(callId, count) {
    const messages = this.#texts.get(callId) ?? [];
    while (count > 0 && messages.length) {
      const points = [...messages.at(-1).view.text];
      if (points.length > count) messages.at(-1).view.replace(points.slice(0, -count).join(""));
      else messages.pop().view.element.remove();
      count -= points.length;
    }
  }
}
