// One turn of a conversation, followed to its end: through a queue, its waits, a failure and a retry.

import { access, may } from "../lib/access.js";
import { get, post } from "../lib/api.js";
import { cachedRenderer, fill, h } from "../lib/dom.js";
import { isOpen } from "../lib/format.js";
import { inBackground } from "../lib/polling.js";
import { href } from "../lib/routes.js";
import { EventStream } from "../lib/stream.js";
import { waitsChanged, waitsPoller } from "../lib/waiting.js";
import { action } from "./actions.js";
import { copyButton } from "./copy.js";
import { icon } from "./icons.js";
import { retryButton } from "./retry.js";
import { notice, turnFailure } from "./states.js";
import { timersAndSignals, userMessage, workflowInput } from "./steps.js";
import { Transcript } from "./transcript.js";
import { isUnknownOutcomeError, lateResultNotice } from "./unknown-calls.js";
import { WaitList } from "./wait-list.js";

const POLL_MS = 2000;

export class LiveTurn {
  #transcript = new Transcript();
  #waits = new WaitList((card) => this.#transcript.element.append(card));
  #ending = h("div.stack");
  #problems = h("div");
  #state = h("span.muted", { role: "status" });
  #drawState = cachedRenderer(this.#state);
  #buttons = h("div.buttons");
  #drawButtons = cachedRenderer(this.#buttons);
  // The turn as the session's history last had it.
  #record;
  #options;
  #stream;
  #poller;
  #isFollowing = false;
  #isLast = true;
  #errorCode;
  // The last `status` event, which says why nothing is happening. The next other event clears it.
  #delay;
  // What the open turn waits for, as its execution has it.
  #awaited = {};

  /**
   * `record` is a turn from `loadTurns`. `onChange` is called when the status changes, and `onOutdated` when
   * the session's history has details of the turn that its events lacked.
   */
  constructor(record, options) {
    [this.#record, this.#options] = [record, options];
    ({ id: this.id, status: this.status, queued: this.queued, error_code: this.#errorCode } = record);
    this.#stream = new EventStream(this.id, options.signal);
    this.#poller = waitsPoller(options.signal);
    const said = (this.#app?.is_workflow ? workflowInput : userMessage)(record.message, record.items);
    const footer = h("footer", this.#state, this.#buttons);
    this.element = h("section.turn", said, this.#transcript.element, this.#ending, this.#problems, footer);
    this.#draw();
  }

  get #app() {
    return access.apps.find(({ name }) => name === this.#options.app);
  }

  /** The calls that had no outcome when the turn ended. A late result can still give them one. */
  get unresolvedCalls() {
    const calls = isOpen(this) ? [] : this.#record.messages.flatMap(({ tool_calls = [] }) => tool_calls);
    return calls.filter(({ state }) => ["running", "unknown"].includes(state?.status));
  }

  /** Sets whether this is the session's last turn, which is the only one that can be retried. */
  setLast(isLast) {
    if (isLast === this.#isLast) return;
    this.#isLast = isLast;
    fill(this.#problems);
    this.#draw();
  }

  /** Draws a turn that has ended from the history alone. */
  showRecord() {
    const { messages, status, error_code, error } = this.#record;
    this.#transcript.showMessages(messages);
    if (status === "error") fill(this.#ending, turnFailure(error_code, error));
    this.update(this.#record);
  }

  update(record) {
    this.#record = record;
    const isCurrent = !isOpen(this) && record.status === this.status;
    this.#transcript.annotate(record.messages, isCurrent);
    // Text that was cut off in mid-stream is only in the history.
    const last = record.messages.findLast(({ role, content }) => role === "assistant" && content);
    if (isCurrent && last && this.status !== "completed") this.#transcript.showCutOff(last.content);
    const mayBeKnown = isCurrent && record.has_execution && isUnknownOutcomeError(record.error) && !this.unresolvedCalls.length;
    // If this fails, the turn's own error stays on the page.
    if (mayBeKnown) inBackground(this.#showLateResult(), () => {});
    this.#draw();
  }

  async #showLateResult() {
    const { execution } = await get(`executions/${this.id}`, {}, { signal: this.#options.signal });
    const known = this.status === "error" && lateResultNotice(execution);
    if (!known) return;
    fill(this.#ending, known);
    fill(this.#problems);
  }

  /**
   * Draws the turn's events until it ends, and then resolves. `status` is its current status, and `response`
   * is the stream that began it, if this page began it.
   */
  follow({ status = this.status, response } = {}) {
    if (this.#isFollowing) return;
    this.#isFollowing = true;
    fill(this.#ending);
    fill(this.#problems);
    this.#transcript.dropCutOff();
    this.#record = { ...this.#record, status };
    const following = this.#follow(status, response).finally(() => (this.#isFollowing = false));
    inBackground(following, (error) => {
      // Its execution may have been removed a moment ago, and the history still has a turn that has ended.
      if (!isOpen(this) && !this.#transcript.element.hasChildNodes()) return this.showRecord();
      fill(this.#state);
      fill(this.#ending, notice("bad", error.message));
    });
    return following.catch(() => {});
  }

  async #follow(status, response) {
    let seen = { status };
    let hadWaits = false;
    this.#setStatus(status);
    for (;;) {
      if (seen.status !== "suspended") this.#transcript.markUnfinished("running");
      const ending = await this.#read(response, () => (hadWaits = true));
      const { status = "error", suspend_context: { interrupts = [] } = {}, waiting_for } = ending.metadata;
      await this.#showWaits(interrupts).catch(ignoreIfRetryable);
      // Only the history has text that was cut off, who answered, and the images and files in a call's result.
      const hasMore = ["error", "cancelled"].includes(status) || (status === "completed" && this.#transcript.hasCalls);
      if ((isOpen(this) && hasMore) || hadWaits) this.#options.onOutdated();
      if (status !== "suspended") return this.#end(status, ending);
      this.#transcript.markUnfinished("waiting");
      this.#setStatus(status, { interrupts, waiting_for });
      waitsChanged();
      [response, hadWaits, seen] = [null, false, await this.#untilWoken(interrupts, seen.attempts)];
      if (seen.status !== "suspended") this.#setStatus("running");
    }
  }

  /**
   * Draws the stream's events, and returns the final one. Meanwhile it polls for a running workflow's waits,
   * which no event announces.
   */
  async #read(response, onWaits) {
    const reading = new AbortController();
    const signal = AbortSignal.any([this.#options.signal, reading.signal]);
    const watching = waitsPoller(signal).until(
      () => POLL_MS,
      async () => {
        const { execution } = await get(`executions/${this.id}`, {}, { signal });
        if (execution.status === "running") await this.#showWaits(execution.interrupts);
        if (execution.interrupts) onWaits();
        this.#awaited = execution;
        this.#draw();
      },
    );
    // Errors of the poll are ignored, because the stream reports any that matters.
    inBackground(watching, () => {});
    const onEvent = (event) => {
      this.#transcript.apply(event);
      if (event.chunk_type === "reset" || !(this.#delay || event.chunk_type === "status")) return;
      this.#delay = event.chunk_type === "status" && event.metadata;
      this.#draw();
    };
    return this.#stream.read(onEvent, response).finally(() => reading.abort());
  }

  #showWaits(interrupts) {
    return this.#waits.updateFrom({ execution_id: this.id, interrupts });
  }

  /**
   * Polls a suspended turn, and returns its execution once it may have new events. An answer, a signal or a
   * timer can wake it from anywhere. A new wait is left to the caller, so that what the turn did before that
   * wait is drawn first.
   */
  async #untilWoken(interrupts, attempts) {
    let known = new Set(interrupts.map(({ id }) => id));
    const { signal } = this.#options;
    let execution;
    await this.#poller.until(
      () => POLL_MS,
      async () => {
        ({ execution } = await get(`executions/${this.id}`, {}, { signal }));
        const open = (execution.interrupts ?? []).filter(({ id }) => known.has(id));
        await this.#showWaits(open);
        if (open.length < known.size) this.#options.onOutdated();
        known = new Set(open.map(({ id }) => id));
        return execution.status !== "suspended" || execution.attempts !== attempts;
      },
    );
    return execution;
  }

  #end(status, { content, metadata }) {
    this.#errorCode = metadata.error_code;
    if (status === "error") fill(this.#ending, turnFailure(metadata.error_code, content, metadata.reason));
    else this.#transcript.conclude(content, metadata.items);
    this.#transcript.markUnfinished("unfinished");
    this.#setStatus(status);
    this.update(this.#record);
  }

  #setStatus(status, awaited = {}) {
    [this.status, this.queued, this.#awaited, this.#delay] = [status, false, awaited, null];
    this.#draw();
    this.#options.onChange();
  }

  #draw() {
    const status = (this.element.dataset.status = this.queued ? "queued" : this.status);
    const { interrupts = [], waiting_for = [] } = this.#awaited;
    const facts = { status, isDown: this.#app?.ready === false, delay: this.#delay, asks: interrupts.length > 0, waiting_for };
    this.#drawState(facts, () => stateOf(facts));

    const { has_execution } = this.#record;
    const canRetry = status === "error" && this.#isLast && has_execution;
    const retried = () => this.follow({ status: "running" });
    const canCopy = !isOpen(this) && Boolean(this.#transcript.answer);
    this.#drawButtons([status, canRetry, canCopy, has_execution], () => [
      canRetry && retryButton({ execution_id: this.id, error_code: this.#errorCode }, this.#problems, retried),
      this.queued && may("invoke") && h("button.button.quiet", { onclick: action(this.#problems, () => this.#cancelQueued()) }, icon("close"), "Remove"),
      canCopy && copyButton("Copy the answer", () => this.#transcript.answer),
      has_execution && h("a.button.quiet", { href: href("executions", this.id) }, icon("executions"), "Timeline"),
    ]);
  }

  async #cancelQueued() {
    await post(`executions/${this.id}/cancel`);
    waitsChanged();
  }
}

/** Draws the status line under a turn. */
function stateOf({ status, isDown, delay, asks, waiting_for }) {
  if (status === "queued") return "Queued";
  if (status === "cancelled") return "Stopped.";
  if (!isOpen({ status })) return null;
  const waits = (asks || waiting_for.length > 0) && [asks && ["an answer", waiting_for.length > 0 && ", and "], timersAndSignals(waiting_for)];
  if (status === "suspended") return waits ? ["Waiting for ", waits] : "Waiting…";
  const pulse = h("span.pulse");
  if (isDown) return h("span.waiting", pulse, "Waiting for the app, which is not running.");
  if (delay) return h("span.waiting", pulse, delay.source && `${delay.source}: `, delay.message);
  return [pulse, waits ? ["Working, and waiting for ", waits] : "Working…"];
}

/**
 * A `catch` handler that ignores retryable errors, so that a card that could not be updated does not end the
 * following of its turn.
 */
function ignoreIfRetryable(error) {
  if (!error.retryable) throw error;
}
