// Who the token stands for, what it may do, and the apps that it reaches.

import { get, unlessStatus } from "./api.js";
import { Poller } from "./polling.js";

const POLL_MS = 4000;

export const access = { caller: "", permissions: [], apps: [], problem: "" };

export async function loadAccess(options) {
  const { caller, permissions, apps, problem = "" } = await get("apps", {}, options);
  const earlier = { ...access };
  Object.assign(access, { caller, permissions, apps, problem });
  if (JSON.stringify(apps) !== JSON.stringify(earlier.apps) || problem !== earlier.problem) dispatchEvent(new Event("appschange"));
  if (caller === earlier.caller && String(permissions) !== String(earlier.permissions)) {
    dispatchEvent(new CustomEvent("permissionschange", { detail: earlier.permissions }));
  }
}

/** Keeps `access` current, which also finds out on any page when the engine stops answering. */
export function watchAccess(signal) {
  return new Poller(signal).until(
    () => POLL_MS,
    async () => {
      // A refused token is left to the next request that the page needs.
      await loadAccess({ signal, askForToken: false }).catch(unlessStatus(401));
    },
  );
}

export const may = (permission) => access.permissions.includes(permission);

/** Whether it may read every call's input and output. */
export const maySeeActivities = () => may("admin") || may("audit");

/** Whether it may read executions and sessions. */
export const maySeeTurns = () => may("invoke") || may("audit");

/** Whether it has an inbox to work through. */
export const mayAnswer = () => may("approve") || may("review");

/** Any one of these lets a token answer the wait. */
export function permissionsFor({ value }) {
  if (value.question) return ["invoke", "approve"];
  return value.guardrail_review ? ["review"] : ["approve"];
}
