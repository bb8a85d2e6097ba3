// Every view has an address, `#/section/id?query`, that can be shared.

export function queryString(query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export function href(section, id = "", query = {}) {
  return `#/${section}${id && `/${encodeURIComponent(id)}`}${queryString(query)}`;
}

export function currentRoute() {
  const [, section, id, query] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/);
  // A valid id has no other characters, and dots or slashes could send a request to another route.
  if (!/^[\w-]*$/.test(id)) return { section: "unknown", id: "", query: {} };
  return { section, id, query: Object.fromEntries(new URLSearchParams(query)) };
}

/**
 * Returns a session's address. It includes the app and the user, because a new branch has no execution to
 * take them from.
 */
export function sessionHref(section, { session_id, app, user_id }) {
  return href(section, session_id, { app, user: user_id });
}
