// Keeps a view current until the user leaves it.

import { ApiError } from "./api.js";

/**
 * Repeats a step with pauses, until its signal is aborted. It wakes early when the tab is shown or hidden.
 */
export class Poller {
  #signal;
  #woken = false;
  #end = () => {};

  constructor(signal) {
    this.#signal = signal;
    signal.addEventListener("abort", this.wake);
    document.addEventListener("visibilitychange", this.wake, { signal });
  }

  /** Ends the current pause, or else the next one. */
  wake = () => {
    this.#woken = true;
    this.#end();
  };

  /** Waits for this time, or ten times as long in a hidden tab. Throws once the view has been left. */
  async pause(milliseconds) {
    if (!this.#woken) {
      await new Promise((resolve) => {
        this.#end = resolve;
        if (milliseconds < Infinity) setTimeout(resolve, milliseconds * (document.hidden ? 10 : 1));
      });
    }
    this.#woken = false;
    this.#signal.throwIfAborted();
  }

  /** Calls `step` after each pause until it returns true. Retryable errors are ignored. */
  async until(interval, step) {
    for (;;) {
      await this.pause(interval());
      try {
        if (await step()) return;
      } catch (error) {
        if (!error.retryable) throw error;
      }
    }
  }
}

/** Handles the errors of work that nobody awaits. An `ApiError` goes to `show`, and an abort is ignored. */
export function inBackground(work, show) {
  work.catch((error) => {
    if (error instanceof ApiError) show(error);
    else if (error.name !== "AbortError") throw error;
  });
}
