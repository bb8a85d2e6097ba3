// Maintains a card for each open interrupt. A card is never drawn again or moved, so that a note being typed
// is not lost.

import { WaitCard } from "./wait-card.js";

export class WaitList {
  #cards = new Map();
  #insert;
  #follows;

  /**
   * `insert` is called with each new card and its interrupt. With `follows`, cards show the outcomes of their
   * answers.
   */
  constructor(insert, { follows = false } = {}) {
    this.#insert = insert;
    this.#follows = follows;
  }

  async update(interrupts) {
    for (const interrupt of interrupts) {
      const earlier = this.#cards.get(interrupt.id);
      if (earlier && !earlier.endedUnanswered) {
        earlier.stillOpen(interrupt);
        continue;
      }
      const card = new WaitCard(interrupt, this.#follows);
      this.#cards.set(interrupt.id, card);
      if (earlier) earlier.element.replaceWith(card.element);
      else this.#insert(card.element, interrupt);
    }
    const open = new Set(interrupts.map(({ id }) => id));
    await Promise.all([...this.#cards].map(([id, card]) => open.has(id) || card.notOpen()));
  }

  updateFrom({ execution_id, interrupts = [] }) {
    return this.update(interrupts.map((interrupt) => ({ ...interrupt, execution_id })));
  }
}
