// Requests to the engine. When one lacks a good token, the user is asked for another. A read is then sent
// again. A change is dropped, since whoever signs in next did not ask for it.

import { parse } from "./json.js";
import { queryString } from "./routes.js";

export const NOT_DONE = "Your last action was not done.";
// A read that has no answer after the first time is reported, and after the second it is given up.
const SILENT_MS = 5000;
const GIVE_UP_MS = 30_000;

let listeners;
let signingIn;

export class ApiError extends Error {
  /** `status` is 0 when no answer came. */
  constructor(message, status, code = "") {
    super(message);
    Object.assign(this, { status, code, passing: status === 0 || status >= 500 });
  }
}

/** For `catch`: a refusal with one of these statuses gives undefined. */
export const unlessStatus = (...statuses) => (error) => {
  if (!statuses.includes(error.status)) throw error;
};

export function connect(given) {
  listeners = given;
}

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
  forget: () => sessionStorage.clear(),
};

/**
 * Paths are relative, so that a proxy may serve the engine under a prefix.
 * A read that leads up to a change sets `partOfChange`, so that it is dropped as the change would be.
 */
export async function send(method, path, options = {}) {
  const { query, body, headers, signal, askForToken = true, partOfChange = method !== "GET" } = options;
  const used = options.token ?? token.get();
  const request = {
    method,
    signal,
    cache: "no-store",
    body: JSON.stringify(body),
    headers: {
      ...headers,
      ...(body !== undefined && { "Content-Type": "application/json" }),
      ...(used && { Authorization: `Bearer ${used}` }),
    },
  };
  const response = await reaching((method === "GET" ? fetchInTime : fetch)(path + queryString(query), request));
  listeners.onTrouble(response.status >= 502 && "unreachable");
  if (response.ok) return response;
  const { error, code, expired_at } = await response.json().catch(() => ({}));
  if (response.status === 401 && askForToken) {
    const expired = expired_at && error;
    if (used === token.get()) signingIn ??= listeners.onUnauthenticated(expired).finally(() => (signingIn = null));
    if (partOfChange) {
      listeners.onDropped();
      throw new ApiError(`${NOT_DONE} The engine refused the token that you had then. Try it again.`, 401);
    }
    await signingIn;
    return send(method, path, options);
  }
  const refusal = new ApiError(error ?? `The engine answered with status ${response.status}.`, response.status, code);
  throw Object.assign(refusal, { expired: Boolean(expired_at) });
}

/** Only the start of the response is timed, since a stream may rightly go quiet. */
async function fetchInTime(address, request) {
  const overdue = new AbortController();
  const timers = [
    setTimeout(() => listeners.onTrouble("silent"), SILENT_MS),
    setTimeout(() => overdue.abort(new ApiError("The engine did not answer in time. Try again.", 0)), GIVE_UP_MS),
  ];
  try {
    return await fetch(address, { ...request, signal: AbortSignal.any([overdue.signal, request.signal].filter(Boolean)) });
  } finally {
    timers.forEach(clearTimeout);
  }
}

/** Turns the network's failures into an `ApiError`. */
export async function reaching(transfer) {
  try {
    return await transfer;
  } catch (error) {
    if (error.name === "AbortError" || error instanceof ApiError) throw error;
    listeners.onTrouble("unreachable");
    throw new ApiError("The engine cannot be reached. Check that it is running.", 0);
  }
}

async function call(method, path, options) {
  const response = await send(method, `api/v1/${path}`, options);
  return parse(await reaching(response.text()));
}

export const get = (path, query, options) => call("GET", path, { query, ...options });
export const post = (path, body = {}, query = {}, options = {}) => call("POST", path, { body, query, ...options });
export const remove = (path) => call("DELETE", path);

/** The entries of all of a list's pages. */
export async function getPages(path, query, options) {
  const entries = [];
  let page_token = "";
  do {
    const page = await get(path, { ...query, limit: 1000, page_token }, options);
    entries.push(...page[path.split("/").at(-1)]);
    page_token = page.next_page_token;
  } while (page_token);
  return entries;
}
