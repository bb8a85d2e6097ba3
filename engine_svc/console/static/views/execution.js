// The page of one execution: its state, the actions on it, and its timeline.

import { access, may, maySeeActivities } from "../lib/access.js";
import { get, getPages, post } from "../lib/api.js";
import { costOf } from "../lib/cost.js";
import { cachedRenderer, fill, h } from "../lib/dom.js";
import { elapsed, isOpen, number, preview, time } from "../lib/format.js";
import { replaceAddress } from "../lib/page-state.js";
import { inBackground } from "../lib/polling.js";
import { href, sessionHref } from "../lib/routes.js";
import { waitsChanged, waitsPoller } from "../lib/waiting.js";
import { action, confirmed } from "../parts/actions.js";
import { icon } from "../parts/icons.js";
import { itemsView } from "../parts/items.js";
import { breadcrumbs, facts } from "../parts/page-head.js";
import { retryButton } from "../parts/retry.js";
import { signalForm } from "../parts/signal-form.js";
import { empty, executionStatus, notice, turnFailure } from "../parts/states.js";
import { agentText, CallStep, timersAndSignals } from "../parts/steps.js";
import { Timeline } from "../parts/timeline.js";
import { isUnknown, lateResultNotice, unknownCalls } from "../parts/unknown-calls.js";
import { WaitList } from "../parts/wait-list.js";

// The poll interval by status. Failed and cancelled turns are polled too: a failed one may be retried from
// elsewhere, and a tool of either may still report.
const POLL_MS = { pending: 1000, running: 1000, suspended: 2000, error: 3000, cancelled: 3000 };

export async function execution({ id, query, signal }) {
  const [header, summary, outcome, unknown] = [h("header"), h("div"), h("div.stack"), h("div")];
  const [drawHeader, drawSummary, drawOutcome, drawUnknown] = [header, summary, outcome, unknown].map(cachedRenderer);
  const [problems, signals, cards] = [h("div"), h("div"), h("div.cards")];
  const waits = new WaitList((card) => cards.append(card));
  const timeline = maySeeActivities() && new Timeline(query.activity, (activity) => replaceAddress(href("executions", id, { activity })));
  const poller = waitsPoller(signal);
  let current, activities, drawnVersion;

  function openSignalForm() {
    fill(signals, signalForm(id, awaitedSignals(current, activities))).querySelector("input").focus();
  }

  async function refresh() {
    ({ execution: current } = await get(`executions/${id}`, {}, { signal }));
    const version = versionOf(current);
    if (timeline) {
      // Activities can be large, so they are read again only if they may have changed.
      if (version !== drawnVersion || current.status === "running" || activities.some(isRunningInPod)) {
        activities = await getPages(`executions/${id}/activities`, {}, { signal });
      }
      timeline.update(current, activities);
    }
    if (version !== drawnVersion && current.status !== "error") fill(problems);
    drawnVersion = version;
    const unknownOutcomes = isOpen(current) ? [] : (activities ?? current.completed_tool_calls ?? []).filter(isUnknown);
    const actions = availableActions(current, unknownOutcomes);
    drawHeader([actions, current.error_code], () => heading(current, actions, problems, openSignalForm));
    drawSummary([version, elapsed(current), current.usage, current.attempts], () => summarize(current));
    drawOutcome([version, unknownOutcomes.length], () => result(current, activities));
    drawUnknown([current.status, unknownOutcomes.map(({ path, call_id, tries }) => [path, call_id, tries])], () => unknownOutcomes.length > 0 && unknownCalls(current, unknownOutcomes, waitsChanged));
    await waits.updateFrom(current);
  }

  await refresh();
  const polling = poller.until(() => POLL_MS[current.status] ?? Infinity, refresh);
  inBackground(polling, (error) => fill(problems, notice("bad", error.message)));
  const locked = () => empty("lock", "The timeline needs the admin or audit permission", "It shows every call's input and output.");
  return h(
    "div.page",
    breadcrumbs("executions", "Executions", id),
    [header, problems, summary, outcome, unknown, signals, cards],
    timeline ? timeline.element : h("div.card", locked()),
  );
}

/**
 * Returns a key that changes whenever the execution does. It includes the calls' statuses, because a late
 * result does not change `updated_at`.
 */
function versionOf({ status, queued, updated_at, waiting_for, interrupts = [], completed_tool_calls = [] }) {
  const parts = [interrupts.map(({ id }) => id), completed_tool_calls.map(({ status }) => status)];
  return JSON.stringify([status, queued, updated_at, waiting_for, parts]);
}

const isRunningInPod = ({ kind, status }) => ["tool", "step"].includes(kind) && status === "running";

function awaitedSignals({ waiting_for = [] }, activities = []) {
  const schemaOf = (name) => activities.findLast((each) => each.kind === "signal" && each.name === name)?.input?.response_schema;
  return new Map(waiting_for.filter(({ kind }) => kind === "signal").map(({ name }) => [name, schemaOf(name)]));
}

/** Returns which actions this token can take on the turn in its current state. */
function availableActions(execution, unknownOutcomes) {
  const { status, waiting_for = [] } = execution;
  const canControl = may("invoke") && isOpen(execution);
  const isWorkflow = access.apps.some(({ name, is_workflow }) => name === execution.app && is_workflow);
  return {
    signal: canControl && (isWorkflow || waiting_for.some(({ kind }) => kind === "signal")),
    skip: may("admin") && status === "suspended" && waiting_for.some(({ kind }) => kind === "timer"),
    cancel: canControl,
    retry: status === "error" && !unknownOutcomes.length,
  };
}

function heading(execution, actions, problems, openSignalForm) {
  const confirmedAction = (route, question) =>
    action(problems, async () => {
      if (!(await confirmed(question))) return;
      await post(`executions/${execution.execution_id}/${route}`);
      waitsChanged();
    });
  const cancel = confirmedAction("cancel", {
    title: "Cancel this turn?",
    text: "It stops, and cannot be retried. What its tools have done stays done.",
    yes: "Cancel the turn",
    no: "Let it go on",
  });
  const skip = confirmedAction("skip-timer", {
    title: "Skip the next timer?",
    text: "The turn's clock moves forward to its next timer or timeout, whichever comes first.",
    yes: "Skip it",
    no: "Keep waiting",
  });
  return [
    h("h1.clamped", { dir: "auto" }, preview(execution).trim() || "Execution"),
    h(
      "div.buttons",
      actions.signal && h("button.button", { onclick: openSignalForm }, icon("signal"), "Signal"),
      actions.skip && h("button.button", { onclick: skip }, icon("sleep"), "Skip timer"),
      actions.cancel && h("button.button", { onclick: cancel }, icon("stop"), "Cancel"),
      actions.retry && retryButton(execution, problems, waitsChanged),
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

/** Draws the turn's response, error or waits. `activities` is undefined if the token may not read them. */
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
