// A table whose rows may open.

import { fill, h } from "../lib/dom.js";
import { recall, remember } from "../lib/place.js";
import { icon } from "./icons.js";

/** `columns` maps each heading to its class and a function that gives its cell. With `detail`, a row opens to what that gives. */
export function table({ title, columns, detail }, entries) {
  const all = Object.entries(columns);
  const row = (entry) => h("tr", all.map(([, [kind, cell]]) => h(`td.${kind}`, cell(entry))));
  return h(
    "table",
    { "aria-label": title },
    h("thead", h("tr", all.map(([heading, [kind]]) => h(`th.${kind}`, { scope: "col" }, heading)))),
    h("tbody", entries.map((entry) => (detail ? opening(row(entry), entry.id, () => detail(entry)) : row(entry)))),
  );
}

/** The row, whose first cell becomes a button, and below it the row that the button opens. */
function opening(row, id, detail) {
  const cell = h("td", { colspan: row.children.length });
  const below = h("tr.opened", cell);
  const others = () => (recall("opened") ?? []).filter((each) => each !== id);

  function show(isOpen) {
    [button.ariaExpanded, below.hidden] = [isOpen, !isOpen];
    fill(cell, isOpen && detail());
  }

  function onclick() {
    show(below.hidden);
    remember("opened", below.hidden ? others() : [...others(), id]);
  }

  const button = h("button", { onclick }, icon("chevron"), h("span", [...row.firstChild.childNodes]));
  row.firstChild.append(button);
  show(Boolean(recall("opened")?.includes(id)));
  return [row, below];
}
