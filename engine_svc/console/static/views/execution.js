// One execution: how it stands, what can be done about it, and its timeline.

import { access, may, maySeeActivities } from "../lib/access.js";
import { get, getPages, post } from "../lib/api.js";
import { costOf } from "../lib/cost.js";
import { fill, h, redrawing } from "../lib/dom.js";
import { elapsed, isOpen, number, preview, time } from "../lib/format.js";
import { replaceAddress } from "../lib/place.js";
import { inBackground } from "../lib/polling.js";
import { href, sessionHref } from "../lib/routes.js";
import { waitsChanged, waitsPoller } from "../lib/waiting.js";
import { action, confirmed } from "../parts/actions.js";
import { icon } from "../parts/icons.js";
import { itemsView } from "../parts/items.js";
import { facts, trail } from "../parts/page-head.js";
import { retryButton } from "../parts/retry.js";
import { signalForm } from "../parts/signal-form.js";
import { empty, executionStatus, notice, turnFailure } from "../parts/states.js";
import { agentText, CallStep, timersAndSignals } from "../parts/steps.js";
import { Timeline } from "../parts/timeline.js";
import { isUnknown, lateResultNotice, unknownCalls } from "../parts/unknown-calls.js";
import { WaitList } from "../parts/wait-list.js";

// A failed turn may be retried from elsewhere, and the tool of a failed or cancelled one may still report.
const POLL_MS = { pending: 1000, running: 1000, suspended: 2000, error: 3000, cancelled: 3000 };

export async function execution({ id, query, signal }) {
  const [header, summary, outcome, unknown] = [h("header"), h("div"), h("div.stack"), h("div")];
  const [drawHeader, drawSummary, drawOutcome, drawUnknown] = [header, summary, outcome, unknown].map(redrawing);
  const [problems, signals, cards] = [h("div"), h("div"), h("div.cards")];
  const waits = new WaitList((card) => cards.append(card));
  const timeline = maySeeActivities() && new Timeline(query.activity, (activity) => replaceAddress(href("executions", id, { activity })));
  const poller = waitsPoller(signal);
  let shown, activities, drawnVersion;

  function openSignalForm() {
    fill(signals, signalForm(id, awaitedSignals(shown, activities))).querySelector("input").focus();
  }

  async function refresh() {
    ({ execution: shown } = await get(`executions/${id}`, {}, { signal }));
    const version = versionOf(shown);
    if (timeline) {
      // They can be large, so they are read again only if they may have changed.
      if (version !== drawnVersion || shown.status === "running" || activities.some(isRunningInPod)) {
        activities = await getPages(`executions/${id}/activities`, {}, { signal });
      }
      timeline.update(shown, activities);
    }
    if (version !== drawnVersion && shown.status !== "error") fill(problems);
    drawnVersion = version;
    const lost = isOpen(shown) ? [] : (activities ?? shown.completed_tool_calls ?? []).filter(isUnknown);
    const offered = offers(shown, lost);
    drawHeader([offered, shown.error_code], () => heading(shown, offered, problems, openSignalForm));
    drawSummary([version, elapsed(shown), shown.usage, shown.attempts], () => summarize(shown));
    drawOutcome([version, lost.length], () => result(shown, activities));
    drawUnknown([shown.status, lost.map(({ path, call_id, tries }) => [path, call_id, tries])], () => lost.length > 0 && unknownCalls(shown, lost, waitsChanged));
    await waits.updateFrom(shown);
  }

  await refresh();
  const polling = poller.until(() => POLL_MS[shown.status] ?? Infinity, refresh);
  inBackground(polling, (error) => fill(problems, notice("bad", error.message)));
  const locked = () => empty("lock", "The timeline needs the admin or audit permission", "It shows every call's input and output.");
  return h(
    "div.page",
    trail("executions", "Executions", id),
    [header, problems, summary, outcome, unknown, signals, cards],
    timeline ? timeline.element : h("div.card", locked()),
  );
}

/** A late result changes a call's status, and not the execution's time. */
function versionOf({ status, queued, updated_at, waiting_for, interrupts = [], completed_tool_calls = [] }) {
  const parts = [interrupts.map(({ id }) => id), completed_tool_calls.map(({ status }) => status)];
  return JSON.stringify([status, queued, updated_at, waiting_for, parts]);
}

const isRunningInPod = ({ kind, status }) => ["tool", "step"].includes(kind) && status === "running";

function awaitedSignals({ waiting_for = [] }, activities = []) {
  const schemaOf = (name) => activities.findLast((each) => each.kind === "signal" && each.name === name)?.input?.response_schema;
  return new Map(waiting_for.filter(({ kind }) => kind === "signal").map(({ name }) => [name, schemaOf(name)]));
}

/** What this token can do to the turn as it stands. */
function offers(execution, lost) {
  const { status, waiting_for = [] } = execution;
  const steers = may("invoke") && isOpen(execution);
  const isWorkflow = access.apps.some(({ name, is_workflow }) => name === execution.app && is_workflow);
  return {
    signal: steers && (isWorkflow || waiting_for.some(({ kind }) => kind === "signal")),
    skip: may("admin") && status === "suspended" && waiting_for.some(({ kind }) => kind === "timer"),
    cancel: steers,
    retry: status === "error" && !lost.length,
  };
}

function heading(execution, offered, problems, openSignalForm) {
  const asking = (route, question) =>
    action(problems, async () => {
      if (!(await confirmed(question))) return;
      await post(`executions/${execution.execution_id}/${route}`);
      waitsChanged();
    });
  const cancel = asking("cancel", {
    title: "Cancel this turn?",
    text: "It stops, and cannot be retried. What its tools have done stays done.",
    yes: "Cancel the turn",
    no: "Let it go on",
  });
  const skip = asking("skip-timer", {
    title: "Skip the next timer?",
    text: "The turn's clock moves forward to its next timer or timeout, whichever comes first.",
    yes: "Skip it",
    no: "Keep waiting",
  });
  return [
    h("h1.clamped", { dir: "auto" }, preview(execution).trim() || "Execution"),
    h(
      "div.buttons",
      offered.signal && h("button.button", { onclick: openSignalForm }, icon("signal"), "Signal"),
      offered.skip && h("button.button", { onclick: skip }, icon("sleep"), "Skip timer"),
      offered.cancel && h("button.button", { onclick: cancel }, icon("stop"), "Cancel"),
      offered.retry && retryButton(execution, problems, waitsChanged),
      h("a.button", { href: sessionHref("sessions", execution) }, icon("sessions"), "Session"),
    ),
  ];
}

function summarize(execution) {
  const { usage, user_id } = execution;
  return facts({
    Status: executionStatus(execution),
    App: [execution.app, " ", h("span.muted", execution.app_version)],
    User: user_id && h("a", { href: href("executions", "", { user_id }) }, h("bdi", user_id)),
    Started: time(execution.created_at),
    Duration: elapsed(execution),
    Tokens: `${number(usage.input_tokens)} in, ${number(usage.output_tokens)} out`,
    Cost: costOf(usage),
    Attempts: number(execution.attempts),
  });
}

/** `activities` are missing if the token may not read them. */
function result(execution, activities) {
  const { status, error, error_code, queued, session_id, response, items, waiting_for, completed_tool_calls = [] } = execution;
  const section = (title, content) => h("section.card", h("header", h("h2", title)), h("div.stack", content));
  const others = h("a", { href: href("executions", "", { session_id }) }, "the earlier turns of its session");
  return [
    status === "error" && (lateResultNotice(execution, activities) || turnFailure(error_code, error)),
    status === "pending" && notice("neutral", queued ? ["It is queued, and starts when ", others, " have ended."] : "It is waiting for a runtime of its app."),
    waiting_for && notice("neutral", "Waiting for ", timersAndSignals(waiting_for), "."),
    (response || items) && section("Response", [agentText(response), itemsView(items)]),
    !activities && completed_tool_calls.length > 0 && section("Tools that ran", completed_tool_calls.map(callThatRan)),
  ];
}

function callThatRan({ name, args, status, result }) {
  const step = new CallStep(name, args);
  step.setStatus(status);
  step.setResult(result);
  return step.element;
}
