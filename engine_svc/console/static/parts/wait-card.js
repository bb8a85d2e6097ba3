// One approval, review or question: what it is about, the means to answer it, and then how it was answered.

import { access, may, permissionsFor } from "../lib/access.js";
import { get, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { inBackground } from "../lib/polling.js";
import { waitsChanged } from "../lib/waiting.js";
import { action } from "./actions.js";
import { icon } from "./icons.js";
import { itemsView } from "./items.js";
import { answerControls, answerView, questionView } from "./question.js";
import { notice } from "./states.js";
import { argumentsView, exactText, labelled } from "./values.js";

export class WaitCard {
  #path;
  #review;
  #question;
  #open = true;
  #sending = false;
  #subject = h("div.stack");
  #problems = h("div");
  #footer = h("footer", { tabindex: -1 });
  // The note of an approval or a review, or the answer to a question.
  #typed = h("textarea", { rows: 1 });

  /** `context` goes under the title. */
  constructor(executionId, interrupt, context) {
    this.#path = `executions/${executionId}/interrupts/${interrupt.id}`;
    const { tool_call: call, guardrail_review: review, question } = interrupt.value;
    [this.#review, this.#question] = [review, question];
    const [symbol, name, title] = question
      ? ["question", "Question", "Answer a question"]
      : review
        ? ["review", "Review", "Review a response"]
        : ["approval", `Approval of ${call.name}`, ["Approve ", h("code", exactText(call.name))]];
    this.element = h(
      "article.card.wait",
      { "aria-label": name },
      h("header", h("span.emblem", icon(symbol)), h("h2", title)),
      h("div.stack", context, review && h("p.muted", review.reason), this.#subject, this.#problems),
      this.#footer,
    );
    const permissions = permissionsFor(interrupt);
    fill(this.#subject, call && argumentsView(call.args), question && questionView(question));
    if (!permissions.some(may)) fill(this.#footer, h("p.muted", `Waiting for someone with the ${permissions.join(" or ")} permission.`));
    else if (review) this.#loadHeld();
    else if (question) this.#offerReply(question);
    else this.#offerAnswers();
  }

  /** Nobody can approve a response before it is on the page. */
  #loadHeld() {
    fill(this.#subject, h("p.value.muted", "Loading the held response…"));
    const loaded = get(this.#path).then(({ interrupt: { held_response: held } }) => {
      fill(
        this.#subject,
        held.text && labelled("Held response", h("div.value.held", exactText(held.text))),
        held.reasoning && labelled("Its reasoning", h("div.value", exactText(held.reasoning))),
        held.items && labelled("It also holds", itemsView(held.items)),
        held.tool_calls.map(({ name, args }) => labelled(["It calls ", exactText(name)], argumentsView(args))),
      );
      if (this.#open) this.#offerAnswers();
    });
    const again = h("button.button", { onclick: () => this.#loadHeld() }, "Try again");
    inBackground(loaded, (error) => fill(this.#subject, notice("bad", h("p", error.message), again)));
  }

  #offerReply(question) {
    const replying = (value) => action(this.#problems, () => this.#send({ answer: value() }));
    fill(this.#footer, answerControls(question, this.#typed, replying));
  }

  #offerAnswers() {
    this.#typed.ariaLabel = this.#typed.placeholder = this.#review
      ? "Note (optional)"
      : "Note (the agent reads it if you reject)";
    const answering = (approved) => ({ onclick: action(this.#problems, () => this.#answer(approved)) });
    fill(
      this.#footer,
      this.#typed,
      h(
        "div.buttons",
        h("button.button", answering(false), "Reject"),
        h("button.button.primary", answering(true), "Approve"),
      ),
    );
  }

  #answer(approved) {
    const note = this.#typed.value.trim() || undefined;
    return this.#send(
      this.#review
        ? { decision: approved ? "approve" : "deny", reviewer_notes: note }
        : { confirmed: approved, [approved ? "note" : "rejection_message"]: note },
    );
  }

  async #send(answer) {
    if (this.#sending) return;
    this.#sending = true;
    try {
      await post(this.#path, answer, { wait: false });
      this.#open = false;
      this.#showOutcome({ answer, answered_by: access.caller }, true);
    } catch (error) {
      if (error.passing || (await this.#stillOpen())) throw error;
      await this.#settle();
    } finally {
      this.#sending = false;
    }
    waitsChanged();
  }

  async #stillOpen() {
    const [executionPath, id] = this.#path.split("/interrupts/");
    const found = await get(executionPath).catch(nothingIfGone);
    return found?.execution.interrupts?.some((each) => each.id === id);
  }

  /** The wait is no longer among the open ones. */
  async closed() {
    if (!this.#sending) await this.#settle();
  }

  async #settle() {
    if (!this.#open) return;
    const found = await get(this.#path).catch(nothingIfGone);
    if (this.#open) this.#showOutcome(found?.interrupt ?? {}, false);
    this.#open = false;
  }

  /** Whether it ended unanswered. Such a wait opens again if its turn is retried. */
  get lapsed() {
    return this.element.dataset.outcome === "neutral";
  }

  #showOutcome({ answer, answered_by }, mine) {
    const replied = answer && "answer" in answer;
    const approved = answer?.confirmed || answer?.decision === "approve";
    const verb = replied ? "Answered" : approved ? "Approved" : "Rejected";
    const sent = [answer?.rejection_message, answer?.reviewer_notes, answer?.note].filter(Boolean);
    const typed = this.#typed.value.trim();
    const who = mine ? "you" : answered_by === "local" ? "someone else" : answered_by;
    const hadFocus = this.#footer.contains(document.activeElement);
    this.element.dataset.outcome = answer ? (replied || approved ? "good" : "bad") : "neutral";
    fill(this.#problems);
    // Its height stays, so that the next card's buttons do not slide under the pointer.
    this.#footer.style.minHeight = `${this.#footer.offsetHeight}px`;
    fill(
      this.#footer,
      h(
        "p.prose",
        { role: "status" },
        h("strong", answer ? `${verb} by ${who}.` : "No longer waiting."),
        !answer && " Someone else answered it, it timed out, or its turn ended.",
        replied && [" ", answerView(answer.answer)],
        sent.map((text) => ` “${text}”`),
        typed && !(mine && replied) && !sent.includes(typed) && ` Your ${this.#question ? "answer" : "note"} was not sent: “${typed}”`,
      ),
    );
    if (hadFocus) this.#footer.focus();
  }
}

/** A token that only answers may not read a turn that has moved on. */
function nothingIfGone(error) {
  if (error.status !== 403 && error.status !== 404) throw error;
}
