// Days in UTC, written as `2027-01-31`, and periods of them. The engine stores usage by such days.

const DAY_MS = 86_400_000;

const dayOf = (time) => new Date(time).toISOString().slice(0, 10);

export const addDays = (day, count) => dayOf(Date.parse(day) + count * DAY_MS);

export const isDay = (text) => /^\d{4}-\d\d-\d\d$/.test(text) && !Number.isNaN(Date.parse(text)) && addDays(text, 0) === text;

export const lengthOf = ({ from, to }) => (Date.parse(to) - Date.parse(from)) / DAY_MS + 1;

export const daysOf = (period) => Array.from({ length: lengthOf(period) }, (_, index) => addDays(period.from, index));

export function dayName(day, style = { weekday: "short", year: "numeric" }) {
  return new Date(day).toLocaleDateString(undefined, { timeZone: "UTC", month: "short", day: "numeric", ...style });
}

/**
 * Converts a period, which includes its first and its last day, to the `since` and `until` times of the API.
 */
export const bounds = ({ from, to }) => ({ since: `${from}T00:00:00Z`, until: `${addDays(to, 1)}T00:00:00Z` });

const lastDays = (count) => (today) => ({ from: addDays(today, 1 - count), to: today });
const monthUntil = (day) => ({ from: `${day.slice(0, 8)}01`, to: day });

// The named periods, by their name in an address. Each has a label, and a function from today's date to the
// period.
export const PERIODS = {
  today: ["Today", lastDays(1)],
  "7d": ["Last 7 days", lastDays(7)],
  "30d": ["Last 30 days", lastDays(30)],
  "90d": ["Last 90 days", lastDays(90)],
  "365d": ["Last 365 days", lastDays(365)],
  month: ["This month", monthUntil],
  "last-month": ["Last month", (today) => monthUntil(addDays(monthUntil(today).from, -1))],
};

export const namedPeriod = (name) => PERIODS[name][1](dayOf(Date.now()));
