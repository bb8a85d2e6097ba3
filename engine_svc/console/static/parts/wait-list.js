// Keeps cards in step with the open waits. A card is never redrawn or moved, so a note being typed stays.

import { WaitCard } from "./wait-card.js";

export class WaitList {
  #cards = new Map();
  #place;
  #follows;

  /** `place` is given each new card and its interrupt. With `follows`, cards say what came of their answers. */
  constructor(place, { follows = false } = {}) {
    this.#place = place;
    this.#follows = follows;
  }

  async update(interrupts) {
    for (const interrupt of interrupts) {
      const earlier = this.#cards.get(interrupt.id);
      if (earlier && !earlier.lapsed) {
        earlier.stillOpen(interrupt);
        continue;
      }
      const card = new WaitCard(interrupt, this.#follows);
      this.#cards.set(interrupt.id, card);
      if (earlier) earlier.element.replaceWith(card.element);
      else this.#place(card.element, interrupt);
    }
    const open = new Set(interrupts.map(({ id }) => id));
    await Promise.all([...this.#cards].map(([id, card]) => open.has(id) || card.notOpen()));
  }

  updateFrom({ execution_id, interrupts = [] }) {
    return this.update(interrupts.map((interrupt) => ({ ...interrupt, execution_id })));
  }
}
