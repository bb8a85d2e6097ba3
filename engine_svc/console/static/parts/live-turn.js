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
import { timersAndSignals, userMessage } from "./steps.js";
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
    return entries.find(({ kind, call_id }) => call_id === callId && ["tool", "agent", "workflow"].includes(kind))?.output;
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
    let seen = { status: "running" };
    for (;;) {
      if (seen.status !== "suspended") {
        fill(this.#state, h("span.pulse"), "Working…");
        this.#transcript.markUnfinished("running");
      }
      const ending = await this.#stream.read((event) => this.#transcript.apply(event));
      const { status, suspend_context: { interrupts = [] } = {}, waiting_for = [] } = ending.metadata;
      await this.#showWaits(interrupts).catch(unlessPassing);
      if (status !== "suspended") return this.#end(ending);
      const answer = interrupts.length > 0 && ["an answer", waiting_for.length > 0 && ", and "];
      fill(this.#state, "Waiting for ", answer, timersAndSignals(waiting_for));
      this.#transcript.markUnfinished("waiting");
      waitsChanged();
      seen = await this.#untilWoken(interrupts, seen.attempts);
    }
  }

  #showWaits(interrupts) {
    return this.#waits.updateFrom({ execution_id: this.id, interrupts });
  }

  /**
   * Gives the execution once it may have new events. An answer, a signal or a timer can wake it from anywhere.
   * A new wait is left to the caller, so that what the turn did before it is drawn first.
   */
  async #untilWoken(interrupts, attempts) {
    const known = new Set(interrupts.map(({ id }) => id));
    let execution;
    await this.#poller.until(
      () => POLL_MS,
      async () => {
        ({ execution } = await get(`executions/${this.id}`, {}, { signal: this.#options.signal }));
        await this.#showWaits((execution.interrupts ?? []).filter(({ id }) => known.has(id)));
        return execution.status !== "suspended" || execution.attempts !== attempts;
      },
    );
    return execution;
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

/** A card that could not be settled is no reason to stop following its turn. */
function unlessPassing(error) {
  if (!error.passing) throw error;
}
