// What has been written in a chat, or as a wait's note, and not yet sent. Its text outlives a reload, and all of it a change of view.

import { access } from "./access.js";

const drafts = new Map();

export class Draft {
  text = "";
  files = [];
  // The forms for a workflow's input, by their app and schema.
  forms = new Map();
  // What was last sent with no reply, and its idempotency key.
  unconfirmed = null;
  #name;

  /** The draft of this session or wait, or with no id that of a new chat. */
  static of(sessionId) {
    const name = nameOf(sessionId);
    if (!drafts.has(name)) Object.assign(new Draft(), JSON.parse(sessionStorage.getItem(name))).moveTo(sessionId);
    return drafts.get(name);
  }

  moveTo(sessionId) {
    if (this.#name) {
      drafts.delete(this.#name);
      sessionStorage.removeItem(this.#name);
    }
    drafts.set((this.#name = nameOf(sessionId)), this);
    this.update({});
  }

  update(fields) {
    const { text, unconfirmed } = Object.assign(this, fields);
    sessionStorage.removeItem(this.#name);
    try {
      if (text) sessionStorage.setItem(this.#name, JSON.stringify({ text, unconfirmed }));
    } catch {
      // The storage is full, so this draft lasts only until a reload.
    }
  }
}

/** Whoever signs in next does not get this caller's drafts. */
const nameOf = (sessionId = "") => `draft ${sessionId} ${access.caller}`;
