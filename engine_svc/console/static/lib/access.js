// The signed-in token's name, its permissions, and the apps that it may use.

import { get, ignoreStatus } from "./api.js";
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

/** Polls to keep `access` current. This also detects, on any page, that the engine has stopped answering. */
export function watchAccess(signal) {
  return new Poller(signal).until(
    () => POLL_MS,
    async () => {
      // A rejected token is ignored here. The next request that the page needs asks for a new one.
      await loadAccess({ signal, askForToken: false }).catch(ignoreStatus(401));
    },
  );
}

export const may = (permission) => access.permissions.includes(permission);

/** Whether the token may read every call's input and output. */
export const maySeeActivities = () => may("admin") || may("audit");

/** Whether the token may read executions and sessions. */
export const maySeeTurns = () => may("invoke") || may("audit");

/** Whether the token may answer approvals or reviews in the inbox. */
export const mayAnswer = () => may("approve") || may("review");

/** Returns the permissions of which a token needs one to answer this interrupt. */
export function permissionsFor({ value }) {
  if (value.question) return ["invoke", "approve"];
  return value.guardrail_review ? ["review"] : ["approve"];
}
