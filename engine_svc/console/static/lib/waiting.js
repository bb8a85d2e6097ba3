// Tells the page's pollers that it has changed a turn's waits.

import { Poller } from "./polling.js";

export const waitsChanged = () => dispatchEvent(new Event("waitschange"));

/** A poller that also wakes at `waitsChanged`. */
export function waitsPoller(signal) {
  const poller = new Poller(signal);
  addEventListener("waitschange", poller.wake, { signal });
  return poller;
}
