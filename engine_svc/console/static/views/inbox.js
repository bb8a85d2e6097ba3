// Every approval, review and question that this token may answer, oldest first.

import { may } from "../lib/access.js";
import { fill, h } from "../lib/dom.js";
import { count, preview, time } from "../lib/format.js";
import { inBackground } from "../lib/polling.js";
import { href } from "../lib/routes.js";
import { openWaits, waitsPoller } from "../lib/waiting.js";
import { showWaiting } from "../parts/sidebar.js";
import { empty, notice } from "../parts/states.js";
import { WaitList } from "../parts/wait-list.js";

const POLL_MS = 2000;
const TURNS_AT_ONCE = 100;

export async function inbox({ signal }) {
  const summary = h("p", { role: "status" });
  const problems = h("div");
  const cards = h("div.cards");
  const nothing = empty("inbox", "Nothing is waiting", "Calls to approve, responses to review and questions appear here by themselves.");
  const older = h("button.button", { onclick: showOlder }, "Show older ones");
  const poller = waitsPoller(signal);
  let most = TURNS_AT_ONCE;
  // New cards go at the end, so that nothing moves under the pointer.
  const list = new WaitList((card) => {
    nothing.remove();
    cards.append(card);
  }, describe);

  function showOlder() {
    most += TURNS_AT_ONCE;
    poller.wake();
  }

  async function refresh() {
    const open = await openWaits(most, signal);
    showWaiting(open);
    const text = open.waits.length ? `${count(open.waits.length, "request")} to answer` : "All caught up";
    const whole = open.since ? `${text}, among the newest ${count(most, "waiting turn")}` : text;
    if (summary.textContent !== whole) fill(summary, whole);
    older.hidden = !open.since;
    await list.update(open.waits, open.since);
  }

  cards.append(nothing);
  await refresh();
  inBackground(poller.until(() => POLL_MS, refresh), (error) => fill(problems, notice("bad", error.message)));
  return h("div.page.narrow", h("header", h("div", h("h1", "Inbox"), summary)), problems, cards, h("div", older));
}

function describe(execution) {
  const { app, user_id, created_at, execution_id } = execution;
  const link = may("invoke") && h("a", { href: href("executions", execution_id) }, "Execution");
  return [
    h("p.byline", h("span", app), user_id && h("bdi", user_id), time(created_at), link),
    execution.message_preview && h("blockquote.prose", { dir: "auto" }, preview(execution)),
  ];
}
