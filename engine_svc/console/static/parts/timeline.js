// An execution's activities as a tree, each with a bar that is drawn to scale.

import { costOf, sumOf } from "../lib/cost.js";
import { cachedRenderer, fill, h } from "../lib/dom.js";
import { duration, endOf, isOpen, number, time } from "../lib/format.js";
import { getPageState, setPageState } from "../lib/page-state.js";
import { timeScale } from "../lib/scale.js";
import { activityDetail, distinctNotes, POD_KINDS, WAITS } from "./activity-detail.js";
import { icon } from "./icons.js";
import { badge, empty, STATUSES } from "./states.js";

const APPROVALS = ["approval", "review"];
// The titles of the kinds that have no name, and the kinds that get a tag because their name does not say
// what they are.
const TITLES = { approval: "Approval", review: "Review", question: "Question", sleep: "Sleep", output: "Output" };
const TAGGED = ["step", "run", "workflow", "signal"];
const LAST_LABEL = 0.92;

export class Timeline {
  #rows = new Map();
  #list = h("div.rows");
  #axis = h("div.track");
  #grid = h("div.track");
  #folding = h("input", { type: "checkbox", checked: true, onchange: () => this.update(...this.#latest) });
  #choice = h("label.check", this.#folding, "Fold long waits");
  #nothing = h("div");
  #drawNothing = cachedRenderer(this.#nothing);
  #latest;
  #linked;
  #opened;
  #onOpen;

  /**
   * `linked` is the path of the row that the address names. `onOpen` gets the path of the row that was opened
   * last.
   */
  constructor(linked, onOpen) {
    this.#linked = linked;
    this.#opened = new Set([...(getPageState("opened") ?? []), linked].filter(Boolean));
    this.#onOpen = onOpen;
    const head = h("div.row.axis", h("span", "Activity"), this.#axis, h("span.figure", "Time"), h("span.figure.wide", "Tokens"), h("span.figure.wide", "Cost"));
    const behind = h("div.row.grid", { "aria-hidden": "true" }, h("span"), this.#grid);
    this.chart = h("div.chart", head, behind, this.#list);
    this.element = h("section.card.timeline", h("header", h("h2", "Timeline"), this.#choice), this.chart, this.#nothing);
  }

  update(execution, activities) {
    this.#latest = [execution, activities];
    const start = Date.parse(execution.created_at);
    const end = activities.reduce(
      (latest, each) => Math.max(latest, Date.parse(each.ended_at ?? each.started_at) || 0),
      endOf(execution),
    );
    const span = ({ last_try_at, started_at, ended_at }) =>
      started_at && [Date.parse(last_try_at ?? started_at), Date.parse(ended_at) || end];
    const spans = (activity) => withoutOverlap([...(activity.earlier_tries ?? []), activity].map(span));
    const busy = activities.filter(({ kind }) => POD_KINDS.includes(kind)).flatMap(spans).filter(Boolean);
    const scale = timeScale(start, end, busy, this.#folding.checked);
    this.#choice.hidden = !scale.canFold;
    [this.chart.hidden, this.#nothing.hidden] = [!activities.length, activities.length > 0];
    this.#drawNothing(isOpen(execution), () => nothingYet(execution));
    this.#drawAxis(scale);

    // A retry takes a failed model call's row away until the call is made again.
    const paths = new Set(activities.map(({ path }) => path));
    for (const [path, row] of this.#rows) if (!paths.has(path)) row.element.remove();
    let previous = null;
    for (const { activity, depth } of asTree(activities)) {
      const row = this.#rowOf(activity.path);
      row.update(activity, depth, spans(activity), scale);
      const next = previous ? previous.nextSibling : this.#list.firstChild;
      if (next !== row.element) this.#list.insertBefore(row.element, next);
      previous = row.element;
    }
  }

  #rowOf(path) {
    if (!this.#rows.has(path)) {
      const row = new Row(this.#opened.has(path), (open) => this.#toggled(path, open));
      if (path === this.#linked) row.element.firstChild.dataset.linked = "";
      this.#rows.set(path, row);
    }
    return this.#rows.get(path);
  }

  #toggled(path, open) {
    if (open === this.#opened.has(path)) return;
    this.#opened[open ? "add" : "delete"](path);
    setPageState("opened", [...this.#opened]);
    this.#onOpen([...this.#opened].at(-1));
  }

  #drawAxis({ ticks, folds }) {
    const labels = ticks.filter(({ left }) => left < LAST_LABEL);
    fill(
      this.#axis,
      labels.map(({ left, offset }) => positioned(h("span.tick", offset ? duration(offset) : "0"), left)),
      folds.map(({ left, width, length }) => positioned(h("span.fold", h("span", `+${duration(length)}`)), left, width)),
    );
    fill(
      this.#grid,
      ticks.map(({ left }) => positioned(h("span.tick"), left)),
      folds.map(({ left, width }) => positioned(h("span.fold"), left, width)),
    );
  }
}

/** Cuts each span to begin after the one before, because a call's start time can be that of its first try. */
function withoutOverlap(spans) {
  return spans.map((span, index) => span && [Math.min(Math.max(span[0], spans[index - 1]?.[1] ?? 0), span[1]), span[1]]);
}

function nothingYet(execution) {
  return isOpen(execution)
    ? empty("executions", "Nothing yet", "Each call and wait appears here as it begins.")
    : empty("executions", "No activities", "The turn ended with no call on record.");
}

function positioned(element, left, width) {
  element.style.left = `${left * 100}%`;
  if (width !== undefined) element.style.width = `${width * 100}%`;
  return element;
}

/**
 * Returns the activities in reading order, each with its depth. An approval or a review is under its subject,
 * and anything else is under the run or the tool that it ran in.
 */
function asTree(activities) {
  const paths = new Set(activities.map(({ path }) => path));
  const up = (path) => path.slice(0, Math.max(path.lastIndexOf("/"), 0));
  const children = Map.groupBy(activities, ({ kind, path, scope }) => {
    let parent = APPROVALS.includes(kind) ? up(path) : scope;
    while (parent && !paths.has(parent)) parent = up(parent);
    return parent;
  });
  const under = (path, depth) =>
    (children.get(path) ?? []).flatMap((activity) => [{ activity, depth }, ...under(activity.path, depth + 1)]);
  return under("", 0);
}

class Row {
  #label = h("span.label");
  #track = h("span.track");
  #time = h("span.figure");
  #tokens = h("span.figure.wide");
  #cost = h("span.figure.wide");
  #detail = h("div.detail");
  #drawLabel = cachedRenderer(this.#label);
  #drawDetail = cachedRenderer(this.#detail);
  #activity;
  #status;

  constructor(open, onToggle) {
    const summary = h("summary.row", this.#label, this.#track, this.#time, this.#tokens, this.#cost);
    const ontoggle = () => {
      this.#showDetail();
      onToggle(this.element.open);
    };
    this.element = h("details", { open, ontoggle }, summary, this.#detail);
  }

  /**
   * Updates the row. `spans` has the [from, to] of each try, or null for one that never began. The current
   * try is last.
   */
  update(activity, depth, spans, scale) {
    const { kind, usage, earlier_tries = [] } = activity;
    const status = WAITS.includes(kind) && activity.status === "pending" ? "waiting" : activity.status;
    [this.#activity, this.#status] = [activity, status];
    Object.assign(this.element.dataset, { kind, status, tone: STATUSES[status]?.[1] });
    this.#label.style.setProperty("--depth", Math.min(depth, 6));
    this.#drawLabel(this.#version, () => label(activity, status));
    const bar = ([from, to], isLast) => positioned(h(isLast ? "span.bar" : "span.bar.try"), scale.position(from), scale.position(to) - scale.position(from));
    fill(this.#track, spans.map((span, index) => span && bar(span, index === spans.length - 1)));
    const known = spans.filter(Boolean);
    fill(this.#time, known.length > 0 && duration(known.reduce((sum, [from, to]) => sum + to - from, 0)));
    const used = [usage, ...earlier_tries.map((each) => each.usage)].filter(Boolean);
    const sum = sumOf(used);
    fill(this.#tokens, used.length > 0 && number(sum.total_tokens));
    fill(this.#cost, costOf(sum));
    this.#showDetail();
  }

  get #version() {
    const { status, tries, started_at, ended_at, notes, original_input } = this.#activity;
    return [status, tries, started_at, ended_at, notes.length, Boolean(original_input)];
  }

  #showDetail() {
    if (this.element.open) this.#drawDetail(this.#version, () => activityDetail(this.#activity, this.#status));
  }
}

function label(activity, status) {
  const { kind, name, agent, scope, input, tries, policy_matches, answered_by } = activity;
  const until = status === "waiting" && input?.until && ["until ", time(input.until)];
  const title = { model: agent, run: name.split("/").at(-1) }[kind] ?? TITLES[kind] ?? name;
  const aside = { model: name, question: input?.prompt, sleep: until, signal: until }[kind] ?? answered_by;
  return [
    icon(kind),
    h("span.title", { title }, title),
    aside && h("span.aside", aside),
    /(^|\/)guardrail:/.test(scope) && h("span.tag", "guardrail"),
    TAGGED.includes(kind) && h("span.tag", kind),
    tries > 1 && h("span.tag", `${tries} tries`),
    activity.original_input && h("span.tag", "edited"),
    activity.resolved_by && h("span.tag", "settled by hand"),
    policy_matches.length > 0 && h("span.tag", "policy"),
    distinctNotes(activity).length > 0 && h("span.tag", "note"),
    status !== "completed" && badge(status),
  ];
}
