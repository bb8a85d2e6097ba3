// The card of one approval, review or question: what it asks, the controls to answer it, and then how it was
// answered.

import { access, may, permissionsFor } from "../lib/access.js";
import { ApiError, get, ignoreStatus, post } from "../lib/api.js";
import { cachedRenderer, fill, h } from "../lib/dom.js";
import { Draft } from "../lib/drafts.js";
import { duration } from "../lib/format.js";
import { inBackground } from "../lib/polling.js";
import { sameJson } from "../lib/schema.js";
import { waitsChanged } from "../lib/waiting.js";
import { action } from "./actions.js";
import { changesBetween } from "./changes.js";
import { icon } from "./icons.js";
import { notice } from "./states.js";
import { exactText } from "./values.js";
import { approvalControls, NOTE_LABELS, questionControls, reviewControls } from "./wait-controls.js";
import { answerView, didNotTakeEffect, heldResponseView, kindOf, KINDS, notesOf, outcomeView, requestView, whyUnanswered } from "./wait-text.js";

// A closed card polls for its outcome less and less often while nothing changes. This is the longest
// interval.
const MAX_OUTCOME_POLL_MS = 20_000;
const NO_REPLY = "The engine's reply did not come, so your answer may have been recorded. This card will say if it was.";

export class WaitCard {
  #path;
  #interrupt;
  #follows;
  #draft;
  // The interrupt as it was last read after it closed, when that was, and when its outcome last changed.
  #closed;
  #readAt = 0;
  #changedAt = 0;
  #sending = false;
  // The answers from this card that the engine has or may have recorded.
  #sent = [];
  #tools = h("div.buttons");
  #deadline = h("span.deadline");
  #held = h("div.stack");
  #fields = h("div.stack");
  #problems = h("div");
  #footer = h("footer", { tabindex: -1 });
  #drawOutcome = cachedRenderer(this.#footer);
  #note = h("textarea", { rows: 1, dir: "auto", oninput: () => this.#draft.update({ text: this.#note.value }) });

  /**
   * With `follows`, the card also shows the outcome of the answer. That is for a page that does not show the
   * turn.
   */
  constructor(interrupt, follows) {
    [this.#interrupt, this.#follows] = [interrupt, follows];
    this.#path = `executions/${interrupt.execution_id}/interrupts/${interrupt.id}`;
    this.#draft = Draft.of(interrupt.id);
    const [kind, call] = [kindOf(interrupt), interrupt.value.tool_call];
    const title = call ? ["Approve ", h("code", exactText(call.name))] : kind === "review" ? "Review a response" : "Answer a question";
    this.element = h(
      "article.card.wait",
      { "aria-label": call ? `Approval of ${call.name}` : KINDS[kind] },
      h("header", h("span.emblem", icon(kind)), h("h2", title), this.#deadline, this.#tools),
      h("div.stack", requestView(interrupt), this.#held, this.#fields, this.#problems),
      this.#footer,
    );
    Object.assign(this.#note, { ariaLabel: NOTE_LABELS[kind], placeholder: NOTE_LABELS[kind], value: this.#draft.text });
    this.stillOpen(interrupt);
    const permissions = permissionsFor(interrupt);
    if (permissions.some(may)) this.#prepare(kind);
    else fill(this.#footer, h("p.muted", `Waiting for someone with the ${permissions.join(" or ")} permission.`));
  }

  #prepare(kind) {
    const { tool_call: call, question } = this.#interrupt.value;
    const handlerFor = (answer) => action(this.#problems, () => this.#send(answer()));
    const note = () => this.#note.value.trim() || undefined;
    if (question) return this.#showControls(questionControls(question, handlerFor, note));
    if (kind === "review") {
      // Nobody can approve a response before it is on the page.
      return this.#load("Loading the held response…", ({ held_response: held }) => {
        fill(this.#held, held && heldResponseView(held));
        if (held) this.#showControls(reviewControls(handlerFor, note));
      });
    }
    const controls = approvalControls(call, handlerFor, note);
    const showEditButton = ({ args_schema: schema }) => this.#closed || fill(this.#tools, schema && controls.editButton(schema));
    this.#showControls(controls);
    // An interrupt that came inside an execution lacks its schema and its deadline.
    if (this.#interrupt.kind) showEditButton(this.#interrupt);
    else this.#load("", showEditButton);
  }

  #load(loadingText, use) {
    fill(this.#held, loadingText && h("p.value.muted", loadingText));
    const loaded = get(this.#path).then(({ interrupt }) => {
      this.stillOpen(interrupt);
      use(interrupt);
    });
    const again = h("button.button", { onclick: () => this.#load(loadingText, use) }, "Try again");
    inBackground(loaded, (error) => fill(this.#held, notice("bad", h("p", error.message), again)));
  }

  #showControls({ fields, buttons }) {
    if (this.#closed) return;
    fill(this.#fields, fields);
    fill(this.#footer, this.#note, h("div.buttons", buttons));
  }

  /** Tells the card that its interrupt is still open, and updates the time that is left. */
  stillOpen(interrupt) {
    if (this.#closed) return;
    const deadline = (this.#interrupt.deadline = interrupt.deadline ?? this.#interrupt.deadline ?? interrupt.value.question?.until);
    const left = duration(Math.max(Date.parse(deadline) - Date.now(), 1000) || 0);
    fill(this.#deadline, deadline && [icon("sleep"), h("time", { datetime: deadline, title: new Date(deadline) }, `Times out in ${left}`)]);
  }

  /** Tells the card that its interrupt is not in the list of open ones. The card then reads how it ended. */
  async notOpen() {
    const isDue = Date.now() - this.#readAt >= Math.min((this.#readAt - this.#changedAt) / 4, MAX_OUTCOME_POLL_MS);
    if (!this.#sending && (!this.#closed || (this.#follows && isDue && mayChange(this.#closed)))) await this.#read();
  }

  /** Whether the interrupt closed with no answer. Such an interrupt opens again if its turn is retried. */
  get endedUnanswered() {
    return Boolean(this.#closed) && !this.#closed.decision;
  }

  async #send(answer) {
    if (this.#sending) return;
    this.#sending = true;
    try {
      await post(this.#path, answer, { wait: false });
      this.#sent.push(answer);
      const decision = "answer" in answer ? "answered" : answer.confirmed || answer.decision === "approve" ? "approved" : "rejected";
      this.#close({ ...this.#interrupt, answer, decision, answered_by: access.caller, outcome: { status: "pending" } });
    } catch (error) {
      if (error.status === 401) throw error;
      if (error.retryable) this.#sent.push(answer);
      // Someone may have been faster, or only the reply may have been lost.
      await this.#read().catch((failure) => failure.retryable || Promise.reject(failure));
      if (!this.#closed) throw error.retryable ? new ApiError(NO_REPLY, 0) : error;
    } finally {
      this.#sending = false;
    }
    waitsChanged();
  }

  async #read() {
    const found = await get(this.#path).catch(ignoreStatus(403, 404));
    this.#readAt = Date.now();
    if (!found) this.#close({ ...this.#closed, outcome: undefined });
    else if (found.interrupt.decision || found.interrupt.outcome) this.#close(found.interrupt);
  }

  #close(interrupt) {
    if (!sameJson(interrupt.outcome, this.#closed?.outcome)) this.#changedAt = Date.now();
    const { decision, answer, answered_by, outcome } = (this.#closed = interrupt);
    const hadFocus = this.element.contains(document.activeElement);
    // The card keeps its height, so that the next card's buttons do not slide under the pointer.
    if (!this.element.dataset.outcome) this.element.style.minHeight = `${this.element.offsetHeight}px`;
    this.element.dataset.outcome = !decision ? "neutral" : decision === "rejected" || (this.#follows && didNotTakeEffect(interrupt)) ? "bad" : "good";
    for (const part of [this.#problems, this.#tools, this.#deadline]) fill(part);
    this.#draft.update({ text: "" });
    // Several people may share a token, so its name alone does not tell whose answer it was.
    const isMine = answered_by === access.caller && this.#sent.some((each) => isSameAnswer(each, answer));
    const typed = this.#note.value.trim();
    // A reply that was not sent stays readable, since the person may need it again.
    if (isMine || !this.#interrupt.value.question) fill(this.#fields);
    for (const field of this.#fields.querySelectorAll("input, select, textarea, button")) field.disabled = true;
    this.#drawOutcome([decision, answered_by, isMine, outcome], () =>
      h(
        "div.outcome",
        { role: "status" },
        decision
          ? answerView(interrupt, isMine ? "you" : answered_by === "local" ? "someone else" : answered_by)
          : h("p", h("strong", "No longer waiting."), " ", whyUnanswered(interrupt, this.#interrupt.deadline)),
        typed && !notesOf(answer).includes(typed) && h("p.prose", `Your note was not sent: “${typed}”`),
        decision && this.#follows && outcomeView(interrupt),
      ),
    );
    if (hadFocus) this.#footer.focus({ preventScroll: true });
  }
}

/**
 * Whether an answer's outcome may still change. A failed turn may be retried, and the call of a cancelled one
 * may still be running.
 */
function mayChange({ decision, outcome }) {
  return Boolean(decision && outcome) && (!["completed", "cancelled"].includes(outcome.status) || outcome.call_status === "running");
}

/**
 * Whether two answers are equal. They are compared as plain JSON, because the engine may write a number in
 * another way.
 */
function isSameAnswer(...answers) {
  return !changesBetween(...answers.map((each) => JSON.parse(JSON.stringify(each ?? null)))).length;
}
