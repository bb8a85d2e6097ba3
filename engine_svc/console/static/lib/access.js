// Who the token stands for, what it may do, and the apps that it reaches.

import { get } from "./api.js";

export const access = { caller: "", permissions: [], apps: [] };

export async function loadAccess(options) {
  const { caller, permissions, apps } = await get("apps", {}, options);
  Object.assign(access, { caller, permissions, apps });
}

export const may = (permission) => access.permissions.includes(permission);

/** Any one of these lets a token answer the wait. */
export function permissionsFor({ value }) {
  if (value.question) return ["invoke", "approve"];
  return value.guardrail_review ? ["review"] : ["approve"];
}
