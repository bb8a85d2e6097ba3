// A chart of stacked bars. Positions are percentages, so it fits any width without being drawn again.

import { fill, h, svg } from "../lib/dom.js";
import { roundStep } from "../lib/scale.js";

const MAX_LABELS = 8;
const MAX_TICKS = 5;
// A bar's width is `BAR_SHARE` of its column, and at most `WIDEST_BAR` of the chart.
const BAR_SHARE = 0.72;
const WIDEST_BAR = 0.07;

const percent = (share) => `${(100 * share).toFixed(3)}%`;
const heightOf = ({ parts }) => parts.reduce((sum, { size }) => sum + size, 0);
const swatch = ({ colour }) => h("i.swatch", { "data-colour": colour });

/**
 * Draws the chart. Each of `series` is `{name, text, colour}`. Each of `columns` is `{label, title, text,
 * isPartial, parts}`, and each of its parts is `{name, text, colour, size}`. A partial column gets a mark,
 * which `partial` explains. `tick` formats a value on the axis, and `minStep` is the smallest distance
 * between two ticks.
 */
export function barChart({ title, series, columns, tick, minStep, partial }) {
  const highest = Math.max(...columns.map(heightOf));
  const step = roundStep(Math.max(highest / MAX_TICKS, minStep));
  const steps = Math.max(Math.ceil(highest / step), 1);
  const ticks = Array.from({ length: highest ? steps + 1 : 1 }, (_, index) => ({ y: percent(1 - index / steps), text: tick(index * step) }));
  const width = 1 / columns.length;
  const drawn = columns.map((column, index) => columnView(column, index * width, width, steps * step));
  const tip = h("div.tip", { hidden: true, "aria-hidden": "true" });

  const plot = h(
    "div.plot",
    svg(
      "svg",
      { role: "group", "aria-label": `${title}. The arrow keys move between the bars.` },
      svg(
        "g",
        { "aria-hidden": "true" },
        ticks.map(({ y, text }) => [svg("line", { x2: "100%", y1: y, y2: y }), svg("text.y", { x: -8, y }, text)]),
        labels(columns),
      ),
      drawn,
    ),
    tip,
  );
  plot.style.setProperty("--longest-tick", Math.max(...ticks.map(({ text }) => text.length)));
  addNavigation(plot, drawn, (index) => showTip(tip, columns[index], (index + 0.5) * width, width));

  const entries = series.map((each) => h("li", swatch(each), h("bdi", { title: each.name }, each.name), h("span", each.text)));
  const mark = columns.some(({ isPartial }) => isPartial) && h("li.muted", h("i.ring"), partial);
  return h("div.bars", plot, h("ul.legend", { "aria-label": "Legend" }, entries, mark));
}

function columnView(column, left, width, top) {
  const barWidth = Math.min(width * BAR_SHARE, WIDEST_BAR);
  const place = { x: percent(left + (width - barWidth) / 2), width: percent(barWidth) };
  let reached = 0;
  const bars = column.parts.map(({ size, colour }) => {
    reached += size;
    return size > 0 && svg("rect", { ...place, y: percent(1 - reached / top), height: percent(size / top), "data-colour": colour });
  });
  const details = column.parts.map(({ name, text }) => `${name}: ${text}`);
  return svg(
    "g.column",
    { role: "img", tabindex: -1, "aria-label": [`${column.title}: ${column.text}`, ...details].join(". ") },
    svg("rect.band", { x: percent(left), width: percent(width), height: "100%" }),
    bars,
    column.isPartial && svg("circle", { cx: percent(left + width / 2), cy: percent(1 - reached / top), r: 3 }),
  );
}

/**
 * Draws the labels of the x axis, counting back from the last column. A narrow screen hides the `wide` ones.
 */
function labels(columns) {
  const every = Math.ceil(columns.length / MAX_LABELS);
  return columns.map(({ label }, index) => {
    const count = (columns.length - 1 - index) / every;
    const place = { x: percent((index + 0.5) / columns.length), y: "100%", dy: 20 };
    return Number.isInteger(count) && svg(count % 2 ? "text.x.wide" : "text.x", place, label);
  });
}

/** Makes the chart one stop for Tab, and calls `show` with the column that is pointed at or focused, or with -1. */
function addNavigation(plot, columns, show) {
  let stop = columns.at(-1);
  stop.tabIndex = 0;

  function point(column) {
    plot.querySelector(".current")?.classList.remove("current");
    column?.classList.add("current");
    show(columns.indexOf(column));
  }

  function onKey(event) {
    const at = columns.indexOf(stop);
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: columns.length - 1 }[event.key];
    if (event.key === "Escape") point();
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    columns[to]?.focus();
  }

  function onFocus({ target }) {
    stop.tabIndex = -1;
    stop = target;
    stop.tabIndex = 0;
    point(stop);
  }

  plot.addEventListener("keydown", onKey);
  plot.addEventListener("focusin", onFocus);
  plot.addEventListener("focusout", () => point());
  plot.addEventListener("pointerover", ({ target }) => point(target.closest(".column")));
  plot.addEventListener("pointerleave", () => point(stop === document.activeElement ? stop : undefined));
}

/** Shows a column's tooltip beside it, on the side with more room. It lists the parts as they are stacked. */
function showTip(tip, column, middle, width) {
  tip.hidden = !column;
  if (!column) return;
  const lines = column.parts.toReversed().map((part) => h("p", swatch(part), h("bdi", part.name), h("span", part.text)));
  fill(tip, h("p", h("strong", column.title), h("span", column.text)), lines);
  tip.dataset.side = middle > 0.5 ? "left" : "right";
  tip.style.setProperty("--offset", percent(Math.min(middle, 1 - middle) + Math.min(width / 2, WIDEST_BAR)));
}
