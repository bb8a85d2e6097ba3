// Formats numbers, times and names for people to read.

import { h } from "./dom.js";

const PREVIEW_LENGTH = 500;
const UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];

export const number = (value) => value.toLocaleString("en");

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

const counts = (named) => named.filter(([value]) => value).map(([value, what]) => `${number(value)} ${what}`).join(", ");

/** These describe the parts of the input tokens and of the output tokens, such as "120 cached". */
export const inputParts = (usage) => counts([[usage.cached_tokens, "cached"], [usage.cache_write_tokens, "written to the cache"]]);
export const outputParts = (usage) => counts([[usage.reasoning_tokens, "reasoning"]]);

export function duration(milliseconds) {
  if (milliseconds < 1) return "<1 ms";
  if (milliseconds < 999.5) return `${Math.round(milliseconds)} ms`;
  if (milliseconds < 59_950) return `${Number((milliseconds / 1000).toPrecision(3))} s`;
  const seconds = Math.round(milliseconds / 1000);
  const index = UNITS.findIndex(([, size]) => seconds >= size);
  const [[large, largeSize], [small, smallSize]] = UNITS.slice(index);
  const rest = Math.floor((seconds % largeSize) / smallSize);
  return `${Math.floor(seconds / largeSize)} ${large}${rest ? ` ${rest} ${small}` : ""}`;
}

export function time(timestamp, precision = {}) {
  const date = new Date(timestamp);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  const style = { year, month: "short", day: "numeric", hour: "numeric", minute: "2-digit", ...precision };
  return h("time", { datetime: timestamp, title: timestamp }, date.toLocaleString(undefined, style));
}

export const exactTime = (timestamp) => time(timestamp, { second: "2-digit", fractionalSecondDigits: 3 });

export const isOpen = ({ status }) => ["pending", "running", "suspended"].includes(status);

/**
 * Returns when an execution ended, or the current time if it is open. It is never before the last update,
 * because the browser's clock may be behind the engine's.
 */
export function endOf(execution) {
  return Math.max(Date.parse(execution.updated_at), isOpen(execution) ? Date.now() : 0);
}

export const elapsed = (execution) => duration(endOf(execution) - Date.parse(execution.created_at));

export function preview({ message_preview }) {
  return message_preview + ([...message_preview].length < PREVIEW_LENGTH ? "" : "…");
}
