// Tells the page's pollers when the user has changed a turn's waits.

import { Poller } from "./polling.js";

export const waitsChanged = () => dispatchEvent(new Event("waitschange"));

/** Returns a poller that also wakes when `waitsChanged` is called. */
export function waitsPoller(signal) {
  const poller = new Poller(signal);
  addEventListener("waitschange", poller.wake, { signal });
  return poller;
}
