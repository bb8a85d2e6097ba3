// Requests to the engine. When the engine rejects a request's token, the user is asked for another. A read is
// then sent again. A change is dropped, because whoever signs in next did not ask for it.

import { parse } from "./json.js";
import { queryString } from "./routes.js";

export const NOT_DONE = "Your last action was not done.";
// A read with no response shows a warning after the first of these times, and fails after the second.
const SLOW_WARNING_MS = 5000;
const TIMEOUT_MS = 30_000;

let listeners;
let signingIn;

export class ApiError extends Error {
  /** `status` is 0 if no response came. */
  constructor(message, status, code = "") {
    super(message);
    Object.assign(this, { status, code, retryable: status === 0 || status >= 500 });
  }
}

/** Returns a `catch` handler that turns an error with one of these statuses into undefined. */
export const ignoreStatus = (...statuses) => (error) => {
  if (!statuses.includes(error.status)) throw error;
};

/** Sets the callbacks for a connection problem, a rejected token and a dropped change. */
export function connect(callbacks) {
  listeners = callbacks;
}

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
  forget: () => sessionStorage.clear(),
};

/**
 * Sends a request, and returns its response or throws an `ApiError`. Paths are relative, so that a proxy may
 * serve the engine under a prefix. A read that prepares a change sets `partOfChange`, so that it is dropped
 * as the change would be.
 */
export async function send(method, path, options = {}) {
  const { query, body, headers, signal, askForToken = true, partOfChange = method !== "GET" } = options;
  const sentToken = options.token ?? token.get();
  const request = {
    method,
    signal,
    cache: "no-store",
    body: JSON.stringify(body),
    headers: {
      ...headers,
      ...(body !== undefined && { "Content-Type": "application/json" }),
      ...(sentToken && { Authorization: `Bearer ${sentToken}` }),
    },
  };
  const response = await withNetworkErrors((method === "GET" ? fetchWithTimeout : fetch)(path + queryString(query), request));
  listeners.onConnectionProblem(response.status >= 502 && "unreachable");
  if (response.ok) return response;
  const { error, code, expired_at } = await response.json().catch(() => ({}));
  if (response.status === 401 && askForToken) {
    const expired = expired_at && error;
    if (sentToken === token.get()) signingIn ??= listeners.onUnauthenticated(expired).finally(() => (signingIn = null));
    if (partOfChange) {
      listeners.onDropped();
      throw new ApiError(`${NOT_DONE} The engine refused the token that you had then. Try it again.`, 401);
    }
    await signingIn;
    return send(method, path, options);
  }
  const apiError = new ApiError(error ?? `The engine answered with status ${response.status}.`, response.status, code);
  throw Object.assign(apiError, { expired: Boolean(expired_at) });
}

/**
 * Fetches with a timeout on the start of the response only, because a stream may be silent for a long time.
 */
async function fetchWithTimeout(address, request) {
  const overdue = new AbortController();
  const timers = [
    setTimeout(() => listeners.onConnectionProblem("silent"), SLOW_WARNING_MS),
    setTimeout(() => overdue.abort(new ApiError("The engine did not answer in time. Try again.", 0)), TIMEOUT_MS),
  ];
  try {
    return await fetch(address, { ...request, signal: AbortSignal.any([overdue.signal, request.signal].filter(Boolean)) });
  } finally {
    timers.forEach(clearTimeout);
  }
}

/** Awaits a transfer, and turns a failure of the network into an `ApiError`. */
export async function withNetworkErrors(transfer) {
  try {
    return await transfer;
  } catch (error) {
    if (error.name === "AbortError" || error instanceof ApiError) throw error;
    listeners.onConnectionProblem("unreachable");
    throw new ApiError("The engine cannot be reached. Check that it is running.", 0);
  }
}

async function call(method, path, options) {
  const response = await send(method, `api/v1/${path}`, options);
  return parse(await withNetworkErrors(response.text()));
}

export const get = (path, query, options) => call("GET", path, { query, ...options });
export const post = (path, body = {}, query = {}, options = {}) => call("POST", path, { body, query, ...options });
export const remove = (path) => call("DELETE", path);

/** Returns the entries of all of a list's pages. */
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
