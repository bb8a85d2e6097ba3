// Reads an execution's events. It uses fetch, because EventSource cannot send a token.

import { send, withNetworkErrors } from "./api.js";
import { parse } from "./json.js";
import { Poller } from "./polling.js";

const RECONNECT_MS = 500;

export class EventStream {
  #cursor = "";
  #path;
  #signal;
  #poller;

  constructor(executionId, signal) {
    this.#path = `api/v1/executions/${executionId}/events`;
    this.#signal = signal;
    this.#poller = new Poller(signal);
  }

  /**
   * Passes each new event to `onEvent`, reconnecting as needed, and returns the final `done` or `error`
   * event. `opened` is the response that began the turn, if this page began it.
   */
  async read(onEvent, opened) {
    for (; ; opened = null) {
      try {
        for await (const event of this.#connection(opened)) {
          if (event.chunk_type === "done" || event.chunk_type === "error") return event;
          onEvent(event);
        }
      } catch (error) {
        if (!error.retryable) throw error;
      }
      await this.#poller.pause(RECONNECT_MS);
    }
  }

  async *#connection(opened) {
    const headers = this.#cursor ? { "Last-Event-ID": this.#cursor } : {};
    const response = opened ?? (await send("GET", this.#path, { headers, signal: this.#signal }));
    let id, data;
    for await (const line of lines(response)) {
      if (line.startsWith("id: ")) id = line.slice(4);
      else if (line.startsWith("data: ")) data = line.slice(6);
      else if (!line && data) {
        this.#cursor = id;
        yield parse(data);
        data = "";
      }
    }
  }
}

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk; !(chunk = await withNetworkErrors(reader.read())).done; ) {
    const parts = chunk.value.split("\n");
    parts[0] = unfinished + parts[0];
    unfinished = parts.pop();
    yield* parts;
  }
}
