// Formats costs in US dollars. An unknown cost is never shown as zero.

const DOLLARS = { style: "currency", currency: "USD" };
const CENTS = new Intl.NumberFormat("en", DOLLARS);
const SMALL = new Intl.NumberFormat("en", { ...DOLLARS, maximumSignificantDigits: 3 });

/**
 * Converts a cost from the API to a number, or undefined. `parse` leaves one such as `1e-05` or `0.0` as raw
 * JSON.
 */
export const amount = (cost) => (cost == null ? undefined : Number(cost.rawJSON ?? cost));

/**
 * Formats a cost in cents or, below a dollar, to three significant digits, so that a small one does not look
 * like zero.
 */
export function dollars(value) {
  const [cents, small] = [CENTS.format(value), SMALL.format(value)];
  return value < 1 && small.length > cents.length ? small : cents;
}

/** Formats the cost of a turn, a call or a group of calls. The text is empty if no model was called. */
export function costOf({ cost_usd, priced_cost_usd, total_tokens, calls }) {
  if (!(total_tokens || calls || amount(cost_usd))) return "";
  if (cost_usd != null) return dollars(amount(cost_usd));
  return amount(priced_cost_usd) ? `At least ${dollars(amount(priced_cost_usd))}` : "Unknown";
}

/** Adds up the tokens and the cost of several calls. As for a turn, the cost is unknown if any call's is. */
export function sumOf(usages) {
  const sum = (field) => usages.reduce((total, each) => total + (amount(each[field]) ?? 0), 0);
  const isKnown = usages.every(({ cost_usd }) => cost_usd != null);
  return { total_tokens: sum("total_tokens"), cost_usd: isKnown ? sum("cost_usd") : undefined };
}
