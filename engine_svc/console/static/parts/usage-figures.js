// What the usage page draws from the engine's totals: the sums, the chart and the table.

import { amount, costOf } from "../lib/cost.js";
import { bounds, dayName, daysOf } from "../lib/days.js";
import { h } from "../lib/dom.js";
import { count, inputParts, number, outputParts } from "../lib/format.js";
import { href } from "../lib/routes.js";
import { FIELDS, MEASURES, nameOf } from "../lib/usage.js";
import { barChart } from "./bar-chart.js";
import { table } from "./table.js";
import { capitalized } from "./usage-filters.js";
import { exactText } from "./values.js";

export function totalsView(total) {
  const tile = (name, value, note) => h("div.card", h("dt", name), h("dd", h("strong", value), h("small", note)));
  const unpriced = total.unpriced_calls;
  const [, qualifier, cost] = costOf(total).match(/^(.* )?(\S+)$/);
  return h(
    "dl.totals",
    tile("Cost", [qualifier && h("span", qualifier), cost], unpriced ? `${count(unpriced, "call")} with no price` : "In US dollars"),
    tile("Model calls", number(total.calls), `${count(Math.round(total.total_tokens / total.calls), "token")} each`),
    tile("Input tokens", number(total.input_tokens), inputParts(total)),
    tile("Output tokens", number(total.output_tokens), outputParts(total)),
  );
}

/** Draws the chart. `byDay` comes from `readDays`, and `series` from `readSeries`. */
export function chartView(period, byDay, series, measure, by) {
  const { size, text, tick } = MEASURES[measure];
  const wholes = new Map(byDay.usage.map((each) => [each.day, each]));
  const entry = ({ name, isRest }, index, group) => ({ name, colour: isRest ? "rest" : index, size: size(group), text: text(group) });
  const column = (day) => ({
    label: dayName(day, {}),
    title: dayName(day),
    text: wholes.has(day) ? text(wholes.get(day)) : "No calls",
    isPartial: measure === "cost" && wholes.get(day)?.unpriced_calls > 0,
    parts: series.flatMap((each, index) => (each.days.has(day) ? entry(each, index, each.days.get(day)) : [])),
  });
  return barChart({
    title: `${capitalized(measure)} by day and ${by}`,
    series: series.map((each, index) => entry(each, index, each.total)),
    columns: daysOf(period).map(column),
    tick,
    minStep: measure === "cost" ? 1e-9 : 1,
    partial: "Has calls with no price",
  });
}

/**
 * Draws one page of the API's usage groups. `filters` are those of its request, and `narrowed` returns the
 * view's address with more filters.
 */
export function tableView({ usage, total }, by, measure, filters, narrowed) {
  const field = FIELDS[by];
  const { size } = MEASURES[measure];
  const oneDay = ({ day }) => ({ from: day, to: day });

  function name(group) {
    if (by === "day") return h("a", { href: narrowed({ period: "", ...oneDay(group) }) }, dayName(group.day));
    // No filter can name an empty value.
    if (!group[field]) return h("span.muted", nameOf(group, by));
    return h("a", { href: narrowed({ [field]: group[field] }), title: group[field] }, h("bdi", exactText(group[field])));
  }

  function share(group) {
    if (!size(total) || (measure === "cost" && !amount(group.priced_cost_usd) && group.unpriced_calls)) return "";
    const value = size(group) / size(total);
    const meter = h("i.meter");
    meter.style.setProperty("--share", value);
    return h("span", meter, value > 0 && value < 0.001 ? "<0.1%" : `${(100 * value).toFixed(1)}%`);
  }

  // The list of executions has no filter for a model.
  function executions(group) {
    const { model, ...query } = { ...filters, ...(by === "day" ? bounds(oneDay(group)) : { [field]: group[field] }) };
    const label = `Executions of ${by === "day" ? dayName(group.day) : group[field]}`;
    return group[field] && h("a", { href: href("executions", "", query), "aria-label": label }, "Executions");
  }

  const columns = {
    [capitalized(by)]: ["main", name],
    Calls: ["figure.calls", (each) => number(each.calls)],
    Input: ["figure.wide", (each) => number(each.input_tokens)],
    Output: ["figure.wide", (each) => number(each.output_tokens)],
    Tokens: ["figure.tokens", (each) => number(each.total_tokens)],
    Cost: ["figure.cost", costOf],
    [`Share of ${measure}`]: ["figure.share", share],
    ...(by !== "model" && { Turns: ["figure.onward", executions] }),
  };
  return table({ title: `Usage by ${by}`, columns }, usage);
}
