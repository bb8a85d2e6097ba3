// Drafts: what has been written in a chat, or as an interrupt's note, and not yet sent. A draft survives a
// change of view, and its text also survives a reload.

import { access } from "./access.js";

const drafts = new Map();

export class Draft {
  text = "";
  files = [];
  // The forms for a workflow's input, by their app and schema.
  forms = new Map();
  // The last request that got no reply, and its idempotency key.
  unconfirmed = null;
  #name;

  /** Returns the draft of this session or interrupt, or with no id the draft of a new chat. */
  static of(sessionId) {
    const name = storageKey(sessionId);
    if (!drafts.has(name)) Object.assign(new Draft(), JSON.parse(sessionStorage.getItem(name))).moveTo(sessionId);
    return drafts.get(name);
  }

  moveTo(sessionId) {
    if (this.#name) {
      drafts.delete(this.#name);
      sessionStorage.removeItem(this.#name);
    }
    drafts.set((this.#name = storageKey(sessionId)), this);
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

/**
 * Returns a draft's storage key. It includes the caller, so that whoever signs in next does not get the
 * draft.
 */
const storageKey = (sessionId = "") => `draft ${sessionId} ${access.caller}`;
