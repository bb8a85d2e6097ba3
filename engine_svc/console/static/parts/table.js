// A table whose rows may open.

import { fill, h } from "../lib/dom.js";
import { getPageState, setPageState } from "../lib/page-state.js";
import { icon } from "./icons.js";

/**
 * Draws a table. `columns` maps each heading to its class and a function that draws its cell. With `detail`,
 * a row expands to show what that returns.
 */
export function table({ title, columns, detail }, entries) {
  const all = Object.entries(columns);
  const row = (entry) => h("tr", all.map(([, [kind, cell]]) => h(`td.${kind}`, cell(entry))));
  return h(
    "table",
    { "aria-label": title },
    h("thead", h("tr", all.map(([heading, [kind]]) => h(`th.${kind}`, { scope: "col" }, heading)))),
    h("tbody", entries.map((entry) => (detail ? expandableRow(row(entry), entry.id, () => detail(entry)) : row(entry)))),
  );
}

/**
 * Returns the row, with its first cell turned into a button, and the row below it that the button expands.
 */
function expandableRow(row, id, detail) {
  const cell = h("td", { colspan: row.children.length });
  const below = h("tr.opened", cell);
  const others = () => (getPageState("opened") ?? []).filter((each) => each !== id);

  function show(isOpen) {
    [button.ariaExpanded, below.hidden] = [isOpen, !isOpen];
    fill(cell, isOpen && detail());
  }

  function onclick() {
    show(below.hidden);
    setPageState("opened", below.hidden ? others() : [...others(), id]);
  }

  const button = h("button", { onclick }, icon("chevron"), h("span", [...row.firstChild.childNodes]));
  row.firstChild.append(button);
  show(Boolean(getPageState("opened")?.includes(id)));
  return [row, below];
}
