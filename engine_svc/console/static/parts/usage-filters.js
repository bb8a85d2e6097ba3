// The controls of the usage page.

import { isDay, lengthOf, namedPeriod, PERIODS } from "../lib/days.js";
import { h } from "../lib/dom.js";
import { appFilter, filterForm, textFilter } from "./filters.js";
import { icon } from "./icons.js";

const DEFAULT_PERIOD = "30d";
const MAX_DAYS = 366;

/**
 * Returns `{element, chosen, period}`. `chosen()` returns the query for the address, and `period()` returns
 * `{from, to}`.
 */
export function usageFilters(query, onApply) {
  const [from, to] = ["from", "to"].map((name) => h("input", { name, type: "date", onchange: () => (choice.value = "between") }));
  const range = h("div.range", h("label.field", "From", from), h("label.field", "To", to));
  const options = Object.entries(PERIODS).map(([value, [label]]) => h("option", { value }, label));
  const choice = h("select", { onchange: showPeriod }, options, h("option", { value: "between" }, "Between…"));
  const filters = [h("label.field", "Period", choice), range, appFilter(query), textFilter("model", "Model"), textFilter("user_id", "User")];
  const form = filterForm([filters, h("button.button", icon("retry"), "Refresh")], query, onApply);
  const isBetween = () => choice.value === "between";

  // A named period fills in the dates, so that "Between…" begins from it.
  function showPeriod() {
    range.hidden = !isBetween();
    if (!isBetween()) ({ from: from.value, to: to.value } = namedPeriod(choice.value));
  }

  function chosen() {
    const { from, to, ...others } = form.chosen();
    return { ...(isBetween() ? { from, to } : { period: choice.value === DEFAULT_PERIOD ? "" : choice.value }), ...others };
  }

  const named = Object.hasOwn(PERIODS, query.period) ? query.period : DEFAULT_PERIOD;
  choice.value = query.from || query.to ? "between" : named;
  showPeriod();
  return { element: form.element, chosen, period: () => (isBetween() ? { from: from.value, to: to.value } : namedPeriod(choice.value)) };
}

/** Returns why a period is invalid, or false if it is valid. */
export function periodError(period) {
  if (!isDay(period.from) || !isDay(period.to)) return "Give a date in both From and To.";
  if (lengthOf(period) < 1) return "From is after To. Choose an earlier date for From.";
  return lengthOf(period) > MAX_DAYS && `This page shows at most ${MAX_DAYS} days. For more, run agentengine usage.`;
}

/** Draws a row of radio buttons that looks like tabs. Returns `{element, value}`, and `value` can be set. */
export function switcher(label, values, given, onChange) {
  const inputs = values.map((value) => h("input", { type: "radio", name: label, value, onchange: () => onChange(value) }));
  const labels = inputs.map((input) => h("label", input, capitalized(input.value)));
  const control = {
    element: h("div.tabs", { role: "radiogroup", "aria-label": label }, labels),
    get value() {
      return inputs.find(({ checked }) => checked).value;
    },
    set value(value) {
      (inputs.find((input) => input.value === value) ?? inputs[0]).checked = true;
    },
  };
  control.value = given;
  return control;
}

export const capitalized = (word) => word[0].toUpperCase() + word.slice(1);
