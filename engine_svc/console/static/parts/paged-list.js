// A filtered, paged table, newest first. The filters and the page are in the address.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { href } from "../lib/routes.js";
import { filterForm } from "./filters.js";
import { icon } from "./icons.js";
import { NEWEST_FIRST, pager } from "./pager.js";
import { empty, failure, loading } from "./states.js";
import { table } from "./table.js";

const PAGE_SIZE = 25;
// The engine may end a page of a search early. Up to this many requests are made to fill it.
const MAX_REQUESTS = 10;

/**
 * Draws a list's page. `name` is the list's field in the API's response, and `path` is its route if that
 * differs. `fixed` is added to the query of every request. `address` returns the address for a query.
 * `columns` and `detail` are passed to `table`.
 */
export function pagedList(list) {
  const { name, title, about, tabs, filters, whenEmpty, query, fixed, signal, address = (given) => href(name, "", given) } = list;
  const results = h("div.stack");
  const form = filterForm([filters, h("button.button", icon("retry"), "Refresh")], query, apply);
  let shown = form.chosen();
  let page = query.page ?? "";
  let latest;

  function apply() {
    if (address(form.chosen()) !== address(shown)) {
      [shown, page] = [form.chosen(), ""];
      history.pushState(null, "", address(shown));
    }
    load();
  }

  async function load() {
    const request = (latest = readPage(list, { ...shown, ...fixed }, page, signal));
    results.ariaBusy = true;
    const content = await request.then(draw, (error) => h("div.card", failure(error, load)));
    if (request !== latest) return;
    results.ariaBusy = false;
    fill(results, content);
  }

  function draw({ entries, next }) {
    const links = pager((token) => address({ ...shown, page: token }), page, next, NEWEST_FIRST);
    if (entries.length) return [h("div.card", table(list, entries)), links];
    if (next) return [h("div.card", empty("search", "No match so far", "There are older ones to search.")), links];
    const clear = h("a.button", { href: address({}) }, "Clear the filters");
    const advice = shown.user_id ? "The User filter takes a whole id." : "Try other filters.";
    const noMatch = empty("search", `No ${list.noun ?? name} match`, advice, clear);
    return h("div.card", page || Object.values(shown).some(Boolean) ? noMatch : whenEmpty);
  }

  fill(results, h("div.card", loading()));
  load();
  return h("div.page", h("header", h("div", h("h1", title), h("p", about)), tabs), form.element, results);
}

async function readPage({ name, path = name }, query, page, signal) {
  const entries = [];
  let [next, requests] = [page, 0];
  do {
    const read = await get(path, { ...query, limit: PAGE_SIZE - entries.length, page_token: next }, { signal });
    entries.push(...read[name]);
    next = read.next_page_token;
  } while (next && entries.length < PAGE_SIZE && ++requests < MAX_REQUESTS);
  return { entries, next };
}
