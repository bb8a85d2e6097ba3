// A session's turns, kept current with what other tabs and clients do in it.

import { get, ignoreStatus } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { isOpen } from "../lib/format.js";
import { inBackground } from "../lib/polling.js";
import { loadSession, loadTurns } from "../lib/sessions.js";
import { waitsPoller } from "../lib/waiting.js";
import { LiveTurn } from "./live-turn.js";
import { notice } from "./states.js";

const POLL_MS = 2000;
// This many of the latest turns are drawn from their events, which takes a request for each.
const REPLAYED_TURNS = 20;
const REPLAY_WAIT_MS = 3000;
// When the session changes, this many of its newest executions are checked for a new turn or a retry.
const CHECKED_EXECUTIONS = 10;

export class Conversation {
  #list = h("div.conversation");
  #problems = h("div");
  element = h("div.stack", this.#list, this.#problems);
  // The turns by id, in order. Each entry has the `turn`, and the `element` that holds it.
  #turns = new Map();
  // The turn that began last.
  #lastId;
  #isOutdated = false;
  #options;
  #poller;

  /**
   * `onChange` is called when `session` or a turn's status changes. `frame` may wrap a turn's element, and is
   * also given the turn's record and its number.
   */
  constructor(session, { signal, onChange, frame = (element) => element }) {
    [this.session, this.#lastId] = [session, session.last_execution_id];
    this.#options = { signal, onChange, frame };
    this.#poller = waitsPoller(signal);
  }

  get turns() {
    return Array.from(this.#turns.values(), ({ turn }) => turn);
  }

  /** The turn that holds the session, or else the first that is queued. */
  get open() {
    return this.turns.find(isOpen);
  }

  /**
   * Loads the history. It resolves once the turns that have ended are drawn, so that the page does not move
   * after it is shown.
   */
  async load() {
    const replays = await this.#readHistory();
    await Promise.race([Promise.all(replays), new Promise((resolve) => setTimeout(resolve, REPLAY_WAIT_MS))]);
  }

  /** Adds a turn that this page began. The turn is already there if its request was sent twice. */
  begin(record, response) {
    if (this.#turns.has(record.id)) return response?.body.cancel();
    const turn = this.#add({ ...record, has_execution: true, messages: [] });
    this.#list.append(this.#turns.get(turn.id).element);
    if (!turn.queued) {
      this.#lastId = turn.id;
      turn.follow({ response });
    }
    this.#changed();
  }

  /** Polls the session at once. */
  refresh() {
    this.#poller.wake();
  }

  watch() {
    const watching = this.#poller.until(
      () => POLL_MS,
      () => this.#poll(),
    );
    inBackground(watching, (error) => fill(this.#problems, notice("bad", error.message)));
  }

  /**
   * Reads the session, and updates its turns. The history can be large, so it is read again only if it has
   * something new.
   */
  async #poll() {
    const [{ session_id }, { signal }] = [this.session, this.#options];
    // The queued turns are listed before the request, because its reply may lack one that is queued
    // meanwhile.
    const queued = this.turns.filter((turn) => turn.queued);
    const latest = await loadSession(session_id, signal);
    for (const turn of queued) if (!latest.queued_execution_ids.includes(turn.id)) turn.follow();
    if (JSON.stringify(latest) !== JSON.stringify(this.session)) {
      const { executions } = await get("executions", { session_id, limit: CHECKED_EXECUTIONS }, { signal });
      for (const { execution_id, status } of executions) {
        const turn = this.#turns.get(execution_id)?.turn;
        if (!turn) this.#isOutdated = true;
        else if (turn.status === "error" && status !== "error") turn.follow({ status: "running" });
      }
      [this.session, this.#lastId] = [latest, latest.last_execution_id];
      this.#changed();
    }
    if (this.#isOutdated || (await this.#hasLateResult())) await this.#readHistory();
  }

  async #hasLateResult() {
    const turn = this.turns.findLast(({ status, unresolvedCalls }) => status !== "completed" && unresolvedCalls.length > 0);
    const found = turn && (await get(`executions/${turn.id}`, {}, { signal: this.#options.signal }).catch(ignoreStatus(404)));
    const statuses = new Map(found?.execution.completed_tool_calls?.map(({ call_id, status }) => [call_id, status]));
    return turn?.unresolvedCalls.some(({ id, state }) => statuses.has(id) && statuses.get(id) !== state.status);
  }

  /**
   * Reads the history, and adds or updates its turns. Returns a promise for each new turn that has ended,
   * which resolves once it is drawn.
   */
  async #readHistory() {
    this.#isOutdated = false;
    const records = await loadTurns(this.session.session_id, this.#options.signal).catch((error) => {
      this.#isOutdated = true;
      throw error;
    });
    const firstReplayed = records.findLastIndex(({ queued }) => !queued) + 1 - REPLAYED_TURNS;
    const replays = records.map((record, index) => {
      if (this.#turns.has(record.id)) return this.#turns.get(record.id).turn.update(record);
      const turn = this.#add(record);
      if (!isOpen(record)) return record.has_execution && index >= firstReplayed ? turn.follow() : turn.showRecord();
      if (!record.queued) turn.follow();
    });
    this.#order(records.map(({ id }) => id));
    this.#changed();
    return replays;
  }

  #add(record) {
    const { signal, frame } = this.#options;
    const onOutdated = () => {
      this.#isOutdated = true;
      this.refresh();
    };
    const onChange = () => {
      if (this.turns.some(({ queued }) => queued)) this.refresh();
      this.#options.onChange();
    };
    const turn = new LiveTurn(record, { app: this.session.app, signal, onChange, onOutdated });
    this.#turns.set(turn.id, { turn, element: frame(turn.element, record, this.#turns.size + 1) });
    return turn;
  }

  /** Puts these turns first, in this order. Only what is out of place is moved, since a move loses the focus. */
  #order(ids) {
    this.#turns = new Map([...ids, ...this.#turns.keys()].map((id) => [id, this.#turns.get(id)]));
    let next = this.#list.firstChild;
    for (const { element } of this.#turns.values()) {
      if (element === next) next = next.nextSibling;
      else this.#list.insertBefore(element, next);
    }
  }

  #changed() {
    for (const turn of this.turns) turn.setLast(turn.id === this.#lastId);
    this.#options.onChange();
  }
}
