// An execution's activities as a tree, each with a bar that is drawn to scale.

import { fill, h, redrawing } from "../lib/dom.js";
import { duration, endOf, number } from "../lib/format.js";
import { timeScale } from "../lib/scale.js";
import { activityDetail, POD_KINDS } from "./activity-detail.js";
import { icon } from "./icons.js";
import { badge, empty, STATUSES } from "./states.js";

const APPROVALS = ["approval", "review"];
const WAITS = [...APPROVALS, "question", "sleep", "signal"];
// The kinds that have no name of their own, and those whose name does not say what they are.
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
  #nothing = empty("executions", "No activities", "No model or tool has been called in this turn.");
  #latest;
  #opened;
  #onOpen;

  /** `opened` is the path of a row to start open, and `onOpen` hears which was opened last. */
  constructor(opened, onOpen) {
    this.#opened = opened;
    this.#onOpen = onOpen;
    const head = h("div.row.axis", h("span", "Activity"), this.#axis, h("span.figure", "Time"), h("span.figure.wide", "Tokens"));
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
    const span = ({ started_at, ended_at }) => started_at && [Date.parse(started_at), Date.parse(ended_at) || end];
    const calls = activities.filter(({ kind, started_at }) => started_at && POD_KINDS.includes(kind));
    const scale = timeScale(start, end, calls.map(span), this.#folding.checked);
    this.#choice.hidden = !scale.canFold;
    [this.chart.hidden, this.#nothing.hidden] = [!activities.length, activities.length > 0];
    this.#drawAxis(scale);

    // A retry forgets the model call that failed.
    const paths = new Set(activities.map(({ path }) => path));
    for (const [path, row] of this.#rows) if (!paths.has(path)) row.element.remove();
    let previous = null;
    for (const { activity, depth } of asTree(activities)) {
      const row = this.#rowOf(activity.path);
      row.update(activity, depth, span(activity), scale);
      const next = previous ? previous.nextSibling : this.#list.firstChild;
      if (next !== row.element) this.#list.insertBefore(row.element, next);
      previous = row.element;
    }
  }

  #rowOf(path) {
    if (!this.#rows.has(path)) {
      this.#rows.set(path, new Row(path === this.#opened, (open) => this.#onOpen(open ? path : "")));
    }
    return this.#rows.get(path);
  }

  #drawAxis({ ticks, folds }) {
    const labels = ticks.filter(({ left }) => left < LAST_LABEL);
    fill(
      this.#axis,
      labels.map(({ left, offset }) => placed(h("span.tick", offset ? duration(offset) : "0"), left)),
      folds.map(({ left, width, length }) => placed(h("span.fold", h("span", `+${duration(length)}`)), left, width)),
    );
    fill(
      this.#grid,
      ticks.map(({ left }) => placed(h("span.tick"), left)),
      folds.map(({ left, width }) => placed(h("span.fold"), left, width)),
    );
  }
}

function placed(element, left, width) {
  element.style.left = `${left * 100}%`;
  if (width !== undefined) element.style.width = `${width * 100}%`;
  return element;
}

/** In reading order. An approval or a review stands under its subject, and all else under the run or tool that it ran in. */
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
  #bar = h("span.bar");
  #time = h("span.figure");
  #tokens = h("span.figure.wide");
  #detail = h("div.detail");
  #drawLabel = redrawing(this.#label);
  #drawDetail = redrawing(this.#detail);
  #activity;

  constructor(open, onToggle) {
    const summary = h("summary.row", this.#label, h("span.track", this.#bar), this.#time, this.#tokens);
    const ontoggle = () => {
      this.#showDetail();
      onToggle(this.element.open);
    };
    this.element = h("details", { open, ontoggle }, summary, this.#detail);
  }

  update(activity, depth, span, scale) {
    this.#activity = activity;
    const { kind, usage } = activity;
    const status = WAITS.includes(kind) && activity.status === "pending" ? "waiting" : activity.status;
    Object.assign(this.element.dataset, { kind, status, tone: STATUSES[status]?.[1] });
    this.#label.style.setProperty("--depth", Math.min(depth, 6));
    this.#drawLabel(this.#version, () => label(activity, status));
    this.#bar.hidden = !span;
    if (span) placed(this.#bar, scale.position(span[0]), scale.position(span[1]) - scale.position(span[0]));
    fill(this.#time, span && duration(span[1] - span[0]));
    fill(this.#tokens, usage && number(usage.total_tokens));
    this.#showDetail();
  }

  get #version() {
    const { status, tries, started_at, ended_at, notes } = this.#activity;
    return [status, tries, started_at, ended_at, notes.length];
  }

  #showDetail() {
    if (this.element.open) this.#drawDetail(this.#version, () => activityDetail(this.#activity));
  }
}

function label({ kind, name, agent, scope, input, tries, policy_matches, notes, answered_by }, status) {
  const [title, aside] = kind === "model" ? [agent, name] : [TITLES[kind] ?? name, kind === "question" ? input?.prompt : answered_by];
  return [
    icon(kind),
    h("span.title", { title }, title),
    aside && h("span.aside", aside),
    /(^|\/)guardrail:/.test(scope) && h("span.tag", "guardrail"),
    TAGGED.includes(kind) && h("span.tag", kind),
    tries > 1 && h("span.tag", `${tries} tries`),
    policy_matches.length > 0 && h("span.tag", "policy"),
    notes.length > 0 && h("span.tag", "note"),
    status !== "completed" && badge(status),
  ];
}
