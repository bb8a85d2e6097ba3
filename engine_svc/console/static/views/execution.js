// One execution: how it stands, what can be done about it, and its timeline.

import { may } from "../lib/access.js";
import { get, getPages, post } from "../lib/api.js";
import { fill, h, redrawing } from "../lib/dom.js";
import { elapsed, isOpen, number, preview, time } from "../lib/format.js";
import { inBackground } from "../lib/polling.js";
import { href, sessionHref } from "../lib/routes.js";
import { waitsChanged, waitsPoller } from "../lib/waiting.js";
import { action, confirmed } from "../parts/actions.js";
import { icon } from "../parts/icons.js";
import { itemsView } from "../parts/items.js";
import { facts, trail } from "../parts/page-head.js";
import { retryButton } from "../parts/retry.js";
import { badge, empty, notice, turnFailure } from "../parts/states.js";
import { agentText, CallStep, timersAndSignals } from "../parts/steps.js";
import { Timeline } from "../parts/timeline.js";
import { WaitList } from "../parts/wait-list.js";

// A failed turn may be retried from elsewhere, and a cancelled one's tool may still report.
const POLL_MS = { pending: 1000, running: 1000, suspended: 2000, error: 5000, cancelled: 5000 };

export async function execution({ id, query, signal }) {
  const [header, summary, problems, outcome] = [h("header"), h("div"), h("div"), h("div.stack")];
  const [drawHeader, drawSummary, drawOutcome] = [header, summary, outcome].map(redrawing);
  const cards = h("div.cards");
  const waits = new WaitList((card) => cards.append(card));
  const timeline = may("admin") && new Timeline(query.activity, share);
  const poller = waitsPoller(signal);
  let shown, activities, activitiesAt;

  function share(activity) {
    history.replaceState(null, "", href("executions", id, { activity }));
  }

  async function refresh() {
    ({ execution: shown } = await get(`executions/${id}`, {}, { signal }));
    const { status, updated_at } = shown;
    if (timeline) {
      // They can be large, so they are read again only if they may have changed.
      const moving = status === "running" || activities?.some((each) => ["tool", "step"].includes(each.kind) && each.status === "running");
      if (moving || activitiesAt !== status + updated_at) {
        ({ entries: activities } = await getPages(`executions/${id}/activities`, {}, { signal }));
        activitiesAt = status + updated_at;
      }
      timeline.update(shown, activities);
    }
    drawHeader([isOpen(shown), status === "error" && shown.error_code], () => heading(shown, problems));
    drawSummary([status, elapsed(shown), shown.usage, shown.attempts], () => summarize(shown));
    drawOutcome([status, updated_at, shown.waiting_for], () => result(shown, !timeline));
    await waits.updateFrom(shown);
  }

  await refresh();
  const polling = poller.until(() => POLL_MS[shown.status] ?? Infinity, refresh);
  inBackground(polling, (error) => fill(problems, notice("bad", error.message)));
  const locked = () => empty("lock", "The timeline needs the admin permission", "It shows every call's input and output.");
  return h(
    "div.page",
    trail("executions", "Executions", id),
    [header, problems, summary, outcome, cards],
    timeline ? timeline.element : h("div.card", locked()),
  );
}

function heading(execution, problems) {
  const cancel = action(problems, async () => {
    const question = {
      title: "Cancel this turn?",
      text: "It stops, and cannot be retried. What its tools have done stays done.",
      yes: "Cancel the turn",
      no: "Let it go on",
    };
    if (!(await confirmed(question))) return;
    await post(`executions/${execution.execution_id}/cancel`);
    waitsChanged();
  });
  return [
    h("h1.clamped", { dir: "auto" }, preview(execution).trim() || "Execution"),
    h(
      "div.buttons",
      isOpen(execution) && h("button.button", { onclick: cancel }, icon("stop"), "Cancel"),
      execution.status === "error" && retryButton(execution, problems, waitsChanged),
      h("a.button", { href: sessionHref("sessions", execution) }, icon("sessions"), "Session"),
    ),
  ];
}

function summarize(execution) {
  const { usage } = execution;
  return facts({
    Status: badge(execution.status),
    App: [execution.app, " ", h("span.muted", execution.app_version)],
    User: execution.user_id,
    Started: time(execution.created_at),
    Duration: elapsed(execution),
    Tokens: `${number(usage.input_tokens)} in, ${number(usage.output_tokens)} out`,
    Attempts: number(execution.attempts),
  });
}

function result({ status, response, items, error, error_code, waiting_for, completed_tool_calls = [] }, listCalls) {
  const section = (title, content) => h("section.card", h("header", h("h2", title)), h("div.stack", content));
  return [
    status === "error" && turnFailure(error_code, error),
    waiting_for && notice("neutral", "Waiting for ", timersAndSignals(waiting_for), "."),
    (response || items) && section("Response", [agentText(response), itemsView(items)]),
    listCalls && completed_tool_calls.length > 0 && section("Tools that ran", completed_tool_calls.map(callThatRan)),
  ];
}

function callThatRan({ name, args, status, result }) {
  const step = new CallStep(name, args);
  step.setStatus(status);
  step.setResult(result);
  return step.element;
}
