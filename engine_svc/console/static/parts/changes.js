// How an approver's arguments differ from the model's.

import { h } from "../lib/dom.js";
import { isObject } from "../lib/json.js";
import { sameJson } from "../lib/schema.js";
import { exactText, labelled } from "./values.js";

/** Returns each value that differs, as `[path, before, after]`. */
export function changesBetween(before, after, path = "") {
  const areLists = Array.isArray(before) && Array.isArray(after) && before.length === after.length;
  if (!areLists && !(isObject(before) && isObject(after))) return sameJson(before, after) ? [] : [[path, before, after]];
  const [old, now] = [before, after].map((each) => new Map(Object.entries(each)));
  return [...new Set([...old.keys(), ...now.keys()])].flatMap((key) =>
    changesBetween(old.get(key), now.get(key), areLists ? `${path}[${key}]` : path ? `${path}.${key}` : key),
  );
}

export function changesView(label, before, after) {
  const changes = changesBetween(before, after);
  const side = (tag, value) => (value === undefined ? h("span.muted", "left out") : h(tag, exactText(JSON.stringify(value))));
  const rows = changes.map(([path, old, now]) => [h("dt", exactText(path)), h("dd", side("del", old), " → ", side("ins", now))]);
  return changes.length > 0 && labelled(label, h("dl.value.changes", rows));
}
