// The filters above a list. They are in the address, so that a link shows the same list.

import { access } from "../lib/access.js";
import { h } from "../lib/dom.js";

const HOUR = 3_600_000;
const PERIODS = {
  "Last hour": () => Date.now() - HOUR,
  Today: () => new Date().setHours(0, 0, 0, 0),
  "Last 24 hours": () => Date.now() - 24 * HOUR,
  "Last 7 days": () => Date.now() - 7 * 24 * HOUR,
};

export function textFilter(name, label, placeholder = "Any") {
  return h("label.field", { "data-name": name }, label, h("input", { name, type: "search", placeholder, spellcheck: "false" }));
}

export function choiceFilter(name, label, choices) {
  const options = [["", "All"], ...choices].map(([value, text]) => h("option", { value }, text));
  return h("label.field", label, h("select", { name }, options));
}

export function appFilter(query) {
  const names = new Set([...access.apps.map(({ name }) => name), query.app].filter(Boolean));
  return (names.size > 1 || query.app) && choiceFilter("app", "App", [...names].map((name) => [name, name]));
}

/** Draws the choice of a period, with fields for its start and its end once one is chosen. */
export function timeFilter(query) {
  const [since, until] = ["since", "until"].map((name) => h("input", { name, type: "datetime-local", onchange: () => (period.value = "Between…") }));
  const isGiven = Boolean(query.since || query.until);
  const range = h("div.range", { hidden: !isGiven }, h("label.field", "From", since), h("label.field", "To", until));
  const onchange = () => {
    range.hidden = !period.value;
    if (period.value === "Between…") return;
    [since.value, until.value] = [period.value && localTime(PERIODS[period.value]()), ""];
  };
  const options = [...Object.keys(PERIODS), "Between…"].map((text) => h("option", text));
  const period = h("select", { onchange }, h("option", { value: "" }, "Any time"), options);
  if (isGiven) period.value = "Between…";
  return [h("label.field", "Time", period), range];
}

/** Formats a time for a `datetime-local` field: in the browser's zone, to the minute. */
function localTime(time) {
  const date = new Date(time);
  return Number.isNaN(+date) ? "" : new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

/**
 * Returns `{element, chosen}`, and calls `onApply` at each change. Times in `query` and from `chosen()` are
 * in UTC.
 */
export function filterForm(filters, query, onApply) {
  const apply = (event) => {
    event.preventDefault();
    onApply();
  };
  const element = h("form.filters", { role: "search", onsubmit: apply, onchange: apply }, filters);
  const fields = [...element.elements].filter((field) => field.name);
  const isTime = ({ type }) => type === "datetime-local";
  for (const field of fields) field.value = isTime(field) ? localTime(query[field.name]) : (query[field.name] ?? "");
  const valueOf = (field) => (isTime(field) && field.value ? new Date(field.value).toISOString() : field.value.trim());
  return { element, chosen: () => Object.fromEntries(fields.map((field) => [field.name, valueOf(field)])) };
}
