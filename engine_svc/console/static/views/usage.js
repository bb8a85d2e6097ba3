// What model calls have used and cost: totals, a chart by day, and a table. Every choice is in the address.

import { may } from "../lib/access.js";
import { get } from "../lib/api.js";
import { bounds } from "../lib/days.js";
import { fill, h } from "../lib/dom.js";
import { href } from "../lib/routes.js";
import { readDays, readSeries } from "../lib/usage.js";
import { pager } from "../parts/pager.js";
import { empty, failure, loading } from "../parts/states.js";
import { chartView, tableView, totalsView } from "../parts/usage-figures.js";
import { periodError, switcher, usageFilters } from "../parts/usage-filters.js";

const PAGE_SIZE = 25;
const DAYS_ON_A_PAGE = 31;
const PAGES = { first: "First", back: "Previous", on: "Next" };

export function usage({ query, signal }) {
  const form = usageFilters(query, applyFilters);
  const measure = switcher("Show", ["cost", "tokens"], query.show, (show) => choose({ show, page: "" }, loadChart, loadTable));
  const stack = switcher("Stack by", ["model", "app", "user"], query.stack, (stack) => choose({ stack }, loadChart));
  const by = switcher("Group by", ["user", "model", "app", "day"], query.by, (by) => choose({ by, page: "" }, loadTable));
  const [summary, chart, rows] = [region(signal, "div.card"), region(signal), region(signal)];
  const card = (title, controls, content) => h("section.card", h("header", h("h2", title), h("div.buttons", controls)), content);
  const details = h(
    "div.cards",
    card("By day", [measure.element, stack.element], chart.element),
    card("Breakdown", by.element, rows.element),
  );
  // The address holds the form's filters and the choices below them.
  let chosen = form.chosen();
  const choices = { show: query.show, stack: query.stack, by: query.by, page: query.page };
  // The period and the API filters that are shown, with the result of `readDays` for them.
  let shown;

  const address = (changes) => href("usage", "", { ...chosen, ...choices, page: "", ...changes });

  /** Puts a choice in the address, and loads the parts that it affects. The controls stay, and keep their focus. */
  function choose(changes, ...loads) {
    const next = address(Object.assign(choices, changes));
    if (next !== location.hash) history.pushState(null, "", next);
    for (const load of loads) load();
  }

  function applyFilters() {
    chosen = form.chosen();
    choose({ page: "" }, loadAll);
  }

  function loadAll() {
    shown = undefined;
    summary.load(async (current) => {
      const period = form.period();
      if (periodError(period)) return h("div.card", empty("alert", "This period cannot be shown", periodError(period)));
      const { app, model, user_id } = chosen;
      const filters = { app, model, user_id, ...bounds(period) };
      const byDay = await readDays(filters, current);
      if (!byDay.total.calls) return h("div.card", nothing(chosen));
      shown = { period, filters, byDay };
      // With no price at all, a chart of cost would be empty.
      measure.value = choices.show ?? (byDay.total.priced_cost_usd == null ? "tokens" : "cost");
      loadChart();
      loadTable();
      return totalsView(byDay.total);
    });
  }

  function loadChart() {
    if (!shown) return;
    const [{ period, filters, byDay }, show, split] = [shown, measure.value, stack.value];
    chart.load(async (current) => {
      if (show === "cost" && byDay.total.priced_cost_usd == null) {
        return empty("usage", "No cost is known", "None of these calls has a price. List your models under prices in policies.yaml, and their later calls will have one.");
      }
      return chartView(period, byDay, await readSeries(filters, split, show, byDay, current), show, split);
    });
  }

  function loadTable() {
    if (!shown) return;
    const [{ filters }, group_by, show, page_token] = [shown, by.value, measure.value, choices.page ?? ""];
    rows.load(async (current) => {
      const order = group_by === "day" ? { limit: DAYS_ON_A_PAGE } : { order_by: show, limit: PAGE_SIZE };
      const page = await get("usage", { ...filters, group_by, ...order, page_token }, { signal: current });
      const links = pager((token) => address({ page: token }), page_token, page.next_page_token, PAGES);
      return [tableView(page, group_by, show, filters, address), links && h("footer", { onclick: onPageClick }, links)];
    });
  }

  /**
   * Handles a click on a page link by loading only the table, so that the chart and the scroll position stay.
   */
  function onPageClick(event) {
    const link = event.target.closest("a");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    choose({ page: new URLSearchParams(link.hash.split("?")[1]).get("page") ?? "" }, loadTable);
    rows.element.focus({ preventScroll: true });
    rows.element.parentElement.scrollIntoView({ block: "start" });
  }

  loadAll();
  const about = "What model calls have used and cost. Days are in UTC.";
  return h("div.page.usage", h("header", h("div", h("h1", "Usage"), h("p", about))), form.element, summary.element, details);
}

/**
 * Returns a part of the page that loads independently. A new load aborts the one before, and the old content
 * stays until it is done.
 */
function region(signal, frame = "div") {
  const element = h("div.region", { tabindex: -1 }, h(frame, loading()));
  let latest = new AbortController();

  async function load(draw) {
    latest.abort();
    latest = new AbortController();
    const current = AbortSignal.any([signal, latest.signal]);
    element.ariaBusy = true;
    const content = await draw(current).catch((error) => h(frame, failure(error, () => load(draw))));
    if (current.aborted) return;
    element.ariaBusy = false;
    fill(element, content);
  }

  return { element, load };
}

function nothing({ app, model, user_id, period, from, to }) {
  if (app || model || user_id) {
    const clear = h("a.button", { href: href("usage", "", { period, from, to }) }, "Clear the filters");
    return empty("search", "No model calls match", "Model and User each take a whole name. Try other filters, or a longer period.", clear);
  }
  const start = may("invoke") && h("a.button", { href: href("chat") }, "Start a chat");
  return empty("usage", "No model calls in this period", "Each call's tokens and cost are added up here.", start);
}
