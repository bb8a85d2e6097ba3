// Reads usage totals for a chart. The engine ranks and adds them up, so that no request grows with the number of users.

import { get, getPages } from "./api.js";
import { amount, costOf, dollars } from "./cost.js";
import { number } from "./format.js";

const MAX_SERIES = 6;
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

// The groupings of usage, each with the field that holds its value. For all but the day, that field is also
// the name of its filter.
export const FIELDS = { user: "user_id", model: "model", app: "app", day: "day" };

// The measures that a chart can show. Each gives a group's value, a group's text, and the text of a tick on
// the axis.
export const MEASURES = {
  cost: {
    size: (group) => amount(group.priced_cost_usd) ?? 0,
    text: costOf,
    tick: (value) => (value >= 1000 ? `$${COMPACT.format(value)}` : dollars(value).replace(/\.00$/, "")),
  },
  tokens: { size: (group) => group.total_tokens, text: (group) => number(group.total_tokens), tick: COMPACT.format },
};

export const nameOf = (group, by) => group[FIELDS[by]] || `No ${by}`;

/** Returns `{usage, total}`, with a group for each day that had a call. */
export const readDays = (filters, signal) => get("usage", { ...filters, group_by: "day" }, { signal });

/**
 * Splits `byDay`, from `readDays`, into a series for each of the largest values of `by`, and a last one for
 * any rest. Each has its `name`, its `total`, and in `days` a map from a day to its group.
 */
export async function readSeries(filters, by, measure, byDay, signal) {
  const field = FIELDS[by];
  const ranked = await get("usage", { ...filters, group_by: by, order_by: measure, limit: MAX_SERIES }, { signal });
  const query = { ...filters, group_by: `${by},day` };
  // Models and apps are few, but users are read one by one. No filter names the empty user, whose days sort first.
  const daysOfUser = ({ user_id }) => get("usage", { ...query, user_id, limit: byDay.usage.length }, { signal });
  const shared = by === "user" ? undefined : await getPages("usage", query, { signal });
  const series = await Promise.all(
    ranked.usage.map(async (total) => {
      const own = (shared ?? (await daysOfUser(total)).usage).filter((each) => each[field] === total[field]);
      return { name: nameOf(total, by), total, days: new Map(own.map((each) => [each.day, each])) };
    }),
  );
  if (!ranked.next_page_token) return series;
  const restOfDay = (whole) => [whole.day, rest(whole, series.map(({ days }) => days.get(whole.day)).filter(Boolean))];
  const days = new Map(byDay.usage.map(restOfDay).filter(([, { calls }]) => calls > 0));
  return [...series, { name: `Other ${by}s`, total: rest(ranked.total, ranked.usage), days, isRest: true }];
}

/** Returns the totals of `whole` minus those of `parts`. */
function rest(whole, parts) {
  const left = (field) => Math.max(parts.reduce((sum, each) => sum - (amount(each[field]) ?? 0), amount(whole[field]) ?? 0), 0);
  // The engine counts billionths of a dollar, so anything finer is an error of floating point.
  const priced_cost_usd = Number(left("priced_cost_usd").toFixed(9));
  const cost_usd = left("unpriced_calls") ? undefined : priced_cost_usd;
  return { calls: left("calls"), total_tokens: left("total_tokens"), priced_cost_usd, cost_usd };
}
