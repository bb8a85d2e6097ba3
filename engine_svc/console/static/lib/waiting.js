// The waits that this token may answer, and word that this page has changed them.

import { may, permissionsFor } from "./access.js";
import { getPages } from "./api.js";
import { Poller } from "./polling.js";

export const waitsChanged = () => dispatchEvent(new Event("waitschange"));

/** A poller that also wakes at `waitsChanged`. */
export function waitsPoller(signal) {
  const poller = new Poller(signal);
  addEventListener("waitschange", poller.wake, { signal });
  return poller;
}

/** Those of the newest `most` turns that have any, oldest first. `since` is set when older turns were left out. */
export async function openWaits(most, signal) {
  const { entries, more } = await getPages("executions", { has_interrupts: true }, { most, signal });
  const waits = entries.reverse().flatMap((execution) =>
    (execution.interrupts ?? [])
      .filter((interrupt) => permissionsFor(interrupt).some(may))
      .map((interrupt) => ({ execution, interrupt })),
  );
  return { waits, since: more && entries.length ? Date.parse(entries[0].created_at) : 0 };
}
