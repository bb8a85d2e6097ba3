// Follows one turn in the chat to its end: through its waits, a failure and a retry.

import { may } from "../lib/access.js";
import { get, getPages } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { inBackground } from "../lib/polling.js";
import { href } from "../lib/routes.js";
import { EventStream } from "../lib/stream.js";
import { waitsChanged, waitsPoller } from "../lib/waiting.js";
import { icon } from "./icons.js";
import { retryButton } from "./retry.js";
import { notice, turnFailure } from "./states.js";
import { userMessage } from "./steps.js";
import { Transcript } from "./transcript.js";
import { WaitList } from "./wait-list.js";

const POLL_MS = 2000;

export const timelineLink = (id) =>
  h("a.button.quiet", { href: href("executions", id) }, icon("executions"), "Timeline");

export class LiveTurn {
  #transcript = new Transcript((callId) => this.#resultOf(callId));
  #waits = new WaitList((card) => this.#transcript.element.append(card));
  #ending = h("div.stack");
  #state = h("span.muted", { role: "status" });
  #retry = h("span");
  #options;
  #stream;
  #poller;

  /** `onOpen` is told whether the turn holds its session. */
  constructor(options) {
    const { id, message, items, response, signal } = (this.#options = options);
    this.id = id;
    this.#stream = new EventStream(id, signal, response);
    this.#poller = waitsPoller(signal);
    const footer = h("footer", this.#state, this.#retry, timelineLink(id));
    this.element = h("section.turn", userMessage(message, items), this.#transcript.element, this.#ending, footer);
    this.#start();
  }

  /** Only a session's last turn can be retried. */
  superseded() {
    fill(this.#retry);
  }

  async #resultOf(callId) {
    if (!may("admin")) return null;
    const { entries } = await getPages(`executions/${this.id}/activities`, {}, { signal: this.#options.signal });
    return entries.find(({ kind, call_id }) => call_id === callId && ["tool", "agent"].includes(kind))?.output;
  }

  #start() {
    fill(this.#ending);
    fill(this.#retry);
    this.#options.onOpen(true);
    const following = this.#follow().finally(() => this.#options.onOpen(false));
    inBackground(following, (error) => {
      fill(this.#state);
      fill(this.#ending, notice("bad", error.message));
    });
  }

  async #follow() {
    for (;;) {
      fill(this.#state, h("span.pulse"), "Working…");
      this.#transcript.markUnfinished("running");
      const ending = await this.#stream.read((event) => this.#transcript.apply(event));
      if (ending.metadata.status !== "suspended") return this.#end(ending);
      fill(this.#state, "Waiting for an answer");
      this.#transcript.markUnfinished("waiting");
      waitsChanged();
      await this.#untilResumed(ending.metadata.suspend_context.interrupts);
    }
  }

  /** Anyone may answer, from anywhere. What the turn did next is drawn before any wait that it then met. */
  async #untilResumed(interrupts) {
    const known = new Set(interrupts.map(({ id }) => id));
    const show = (open) => this.#waits.updateFrom({ execution_id: this.id, interrupts: open });
    await show(interrupts);
    await this.#poller.until(
      () => POLL_MS,
      async () => {
        const { execution } = await get(`executions/${this.id}`, {}, { signal: this.#options.signal });
        const open = (execution.interrupts ?? []).filter(({ id }) => known.has(id));
        await show(open);
        return open.length === 0;
      },
    );
  }

  #end({ chunk_type, content, metadata }) {
    const failed = chunk_type === "error";
    this.#transcript.markUnfinished(failed ? "unfinished" : "cancelled");
    fill(this.#state, metadata.status === "cancelled" && "Stopped. The agent will not remember this turn.");
    if (!failed) return this.#transcript.conclude(content, metadata.items);
    const problems = h("div");
    fill(this.#ending, turnFailure(metadata.error_code, content, metadata.reason), problems);
    fill(this.#retry, retryButton({ execution_id: this.id, ...metadata }, problems, () => this.#start()));
  }
}
