// Days in UTC, written as `2027-01-31`, and periods of them. Usage is kept by such days.

const DAY_MS = 86_400_000;

const dayOf = (time) => new Date(time).toISOString().slice(0, 10);

export const addDays = (day, count) => dayOf(Date.parse(day) + count * DAY_MS);

export const isDay = (text) => /^\d{4}-\d\d-\d\d$/.test(text) && !Number.isNaN(Date.parse(text)) && addDays(text, 0) === text;

export const lengthOf = ({ from, to }) => (Date.parse(to) - Date.parse(from)) / DAY_MS + 1;

export const daysOf = (period) => Array.from({ length: lengthOf(period) }, (_, index) => addDays(period.from, index));

export function dayName(day, style = { weekday: "short", year: "numeric" }) {
  return new Date(day).toLocaleDateString(undefined, { timeZone: "UTC", month: "short", day: "numeric", ...style });
}

/** A period's first and last day both count. The API takes the moment at which it begins, and the one at which it ends. */
export const bounds = ({ from, to }) => ({ since: `${from}T00:00:00Z`, until: `${addDays(to, 1)}T00:00:00Z` });

const lastDays = (count) => (today) => ({ from: addDays(today, 1 - count), to: today });
const monthUntil = (day) => ({ from: `${day.slice(0, 8)}01`, to: day });

// Each period's name in an address, with its label and a function from today to its days.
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
