// Every open approval, review and question that this token may answer or audit, oldest first.

import { mayAnswer, maySeeTurns } from "../lib/access.js";
import { get } from "../lib/api.js";
import { cachedRenderer, fill, h } from "../lib/dom.js";
import { count, time } from "../lib/format.js";
import { inBackground } from "../lib/polling.js";
import { href } from "../lib/routes.js";
import { waitsPoller } from "../lib/waiting.js";
import { filterForm } from "../parts/filters.js";
import { inboxFilters, inboxTabs } from "../parts/inbox-head.js";
import { OLDEST_FIRST, pager } from "../parts/pager.js";
import { showWaiting, watchInbox } from "../parts/sidebar.js";
import { empty, failure, loading } from "../parts/states.js";
import { agentText } from "../parts/steps.js";
import { WaitList } from "../parts/wait-list.js";

const POLL_MS = 2000;
const PAGE_SIZE = 25;

export async function inbox({ query, signal }) {
  const [summary, results] = [h("p", { role: "status" }), h("div.stack")];
  const form = filterForm(inboxFilters(query), query, () => {
    if (href("inbox", "", form.chosen()) === href("inbox", "", shownFilters)) return;
    history.pushState(null, "", href("inbox", "", form.chosen()));
    show("");
  });
  let shownFilters, listController;

  async function show(page) {
    listController?.abort();
    listController = new AbortController();
    shownFilters = form.chosen();
    const failed = (error) => fill(results, h("div.card", failure(error, () => show(page))));
    fill(results, loading());
    const list = liveList(shownFilters, page, summary, AbortSignal.any([signal, listController.signal]));
    const started = list.refresh().then(() => {
      fill(results, list.element);
      inBackground(list.follow(), failed);
    });
    inBackground(started, failed);
    await Promise.allSettled([started]);
  }

  await show(query.page ?? "");
  return h("div.page", h("header", h("div", h("h1", "Inbox"), summary), inboxTabs("")), form.element, results);
}

/**
 * Draws one page of the inbox, and keeps it current. Answered cards stay, and new ones are added at the end,
 * so that nothing moves under the pointer.
 */
function liveList(filters, page, summary, signal) {
  const [turns, nothing, links] = [h("div.cards"), h("div"), h("div")];
  const [drawSummary, drawNothing, drawLinks] = [summary, nothing, links].map(cachedRenderer);
  const isFiltered = Object.values(filters).some(Boolean);
  const groups = new Map();
  const waits = new WaitList(place, { follows: true });

  function place(card, interrupt) {
    const { execution_id: id } = interrupt;
    if (!groups.has(id)) groups.set(id, turnGroup(interrupt, turns));
    groups.get(id).add(card, interrupt);
  }

  async function refresh() {
    const { interrupts, total, next_page_token: next } = await get("interrupts", { ...filters, limit: PAGE_SIZE, page_token: page }, { signal });
    if (!isFiltered) showWaiting(total);
    const updated = waits.update(interrupts);
    drawSummary(total, () => summarize(total, isFiltered));
    drawNothing([groups.size, total], () => !groups.size && nothingHere(total, isFiltered));
    drawLinks(next, () => pager((token) => href("inbox", "", { ...filters, page: token }), page, next, OLDEST_FIRST));
    await updated;
  }

  if (isFiltered) watchInbox(signal);
  return { element: [turns, nothing, links], refresh, follow: () => waitsPoller(signal).until(() => POLL_MS, refresh) };
}

function summarize(total, isFiltered) {
  if (!total) return isFiltered ? "No request matches" : "All caught up";
  return `${count(total, "request")} ${mayAnswer() ? "to answer" : "waiting"}${isFiltered ? " with these filters" : ""}, oldest first`;
}

function nothingHere(total, isFiltered) {
  if (total) return empty("inbox", "Nothing is left on this page", "Older requests are still waiting.");
  if (isFiltered) return empty("search", "No requests match", "The User filter takes a whole id.", h("a.button", { href: href("inbox") }, "Clear the filters"));
  return empty("inbox", "Nothing is waiting", "Calls to approve, responses to review and questions appear here by themselves.");
}

/** Draws the group for one turn's cards, beside the messages that came before them. */
function turnGroup({ execution_id, app, user_id, agent, asked_at }, parent) {
  const [talk, cards, size] = [h("ol", { "aria-label": "Last messages" }), h("div.waits"), h("span.tag", { hidden: true })];
  const link = maySeeTurns() && h("a.button.quiet", { href: href("executions", execution_id) }, "Execution");
  const byline = h("p.byline", user_id && h("strong", h("bdi", user_id)), h("span", app), agent && h("span", agent), asked_at && time(asked_at));
  const header = h("header", byline, size, h("div.buttons", link));
  parent.append(h("section.card.waiting-turn", header, h("div.talk", { tabindex: 0 }, talk), cards));
  const seen = new Set();
  return {
    add(card, { messages = [] }) {
      cards.append(card);
      fill(size, count(cards.children.length, "request")).hidden = cards.children.length < 2;
      for (const { id, role, content } of messages) {
        if (seen.has(id)) continue;
        seen.add(id);
        const said = role === "user" ? h("p.prose", { dir: "auto" }, content) : agentText(content);
        talk.append(h("li", { "data-role": role }, h("small", role === "user" ? "User" : "Agent"), said));
      }
    },
  };
}
