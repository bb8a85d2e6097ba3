// Calls whose outcome is unknown: what each was asked to do, and the form that says what became of it.

import { may } from "../lib/access.js";
import { ApiError, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { exactTime } from "../lib/format.js";
import { parse } from "../lib/json.js";
import { action } from "./actions.js";
import { icon } from "./icons.js";
import { facts } from "./page-head.js";
import { notice } from "./states.js";
import { argumentsView, exactText } from "./values.js";

export const isUnknown = ({ status }) => status === "unknown";

/**
 * Whether a turn failed because of a call that may still report. The error's code cannot tell, because a
 * wait's timeout has the same code.
 */
export const isUnknownOutcomeError = (error = "") => error.includes("may have had its effect");

/**
 * Returns the notice to show in place of a turn's error once a late result has made that error untrue, or
 * else false. The call that the error names has to be in `calls`, because a step is listed only in the
 * activities.
 */
export function lateResultNotice({ error, completed_tool_calls = [] }, calls = completed_tool_calls) {
  const isNamed = ({ name }) => error.includes(`'${name}'`);
  if (!isUnknownOutcomeError(error) || calls.some(isUnknown) || !calls.some(isNamed)) return false;
  return notice(
    "warning",
    h("p", h("strong", "The call's outcome is now known")),
    h("p", "The turn stopped while it was unknown, and the result came later. A retry goes on from that result, and does not run the call again."),
  );
}

/**
 * Draws the form that resolves unknown outcomes. `calls` are activities or, for a token that may not read
 * those, the execution's completed calls.
 */
export function unknownCalls({ execution_id, status, error_code }, calls, onRetried) {
  const canRetry = status === "error" && error_code !== "policy_denied";
  const choices = canRetry && may("admin") ? calls.map(choice) : [];
  const problems = h("div");
  const onsubmit = action(problems, async () => {
    const given = calls.map(({ path }, index) => [path, choices[index].resolution()]);
    const resolved = Object.fromEntries(given.filter(([, resolution]) => resolution));
    const rerun_unknown = given.some(([, resolution]) => !resolution);
    await post(`executions/${execution_id}/retry`, { wait: false, resolved, rerun_unknown });
    onRetried();
  });
  const footer = choices.length
    ? [h("p.muted", "Check what it did first."), h("button.button.primary", "Continue the turn")]
    : canRetry && h("p.muted", "Someone with the admin permission has to say what became of it.");
  return h(
    "form.card.unknown",
    { onsubmit, "aria-label": "Unknown outcome", "data-tone": "bad" },
    calls.map((call, index) => h("div.stack", describe(call), choices[index]?.element)),
    h("div.stack", problems),
    h("footer", footer),
  );
}

function describe({ kind, name, input, args, idempotency_key, started_at }) {
  return [
    h("header", h("span.emblem", icon("alert")), h("h2", "Nobody knows whether ", h("code", exactText(name)), " finished")),
    kind === "model" ? h("p", "It offered the model a hosted tool with effects.") : argumentsView(input ?? args),
    facts({ "Idempotency key": idempotency_key && h("code.selectable", idempotency_key), Started: started_at && exactTime(started_at) }),
  ];
}

/**
 * Returns the options for one call. Their `resolution()` returns the call's entry in `resolved`, or nothing
 * if it is to run again.
 */
function choice({ kind, path }) {
  const box = (label) => h("textarea", { rows: 1, dir: "auto", required: true, disabled: true, "aria-label": label, placeholder: label });
  const output = box(kind === "step" ? "Its result, as JSON" : "Its result, for the model");
  const error = box("Why it failed");
  const option = (title, about, more) =>
    h("div.option", h("label", h("input", { type: "radio", name: path, required: true }), h("strong", title), h("small", about)), more);
  const onchange = () => {
    for (const each of [output, error]) each.disabled = !each.parentNode?.querySelector(":checked");
  };
  const element = h(
    "div.options",
    { role: "radiogroup", "aria-label": "What became of it", onchange },
    kind !== "model" && [
      option("It went through", "It does not run again.", output),
      option("It failed", "It had no effect, and does not run again.", error),
    ],
    option("Run it again", kind === "model" ? "Its effect may happen twice." : "It gets the same idempotency key."),
  );
  function resolution() {
    if (!error.disabled) return { error: error.value };
    if (!output.disabled) return { output: kind === "step" ? stepResult(output.value) : output.value };
  }
  return { element, resolution };
}

function stepResult(text) {
  try {
    return parse(text);
  } catch {
    throw new ApiError("The result is not JSON. Write a JSON value, with double quotes around a string.", 400);
  }
}
