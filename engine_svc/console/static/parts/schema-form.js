// A form made from a JSON Schema. It checks only what it must to make JSON, and the engine checks the rest.
//
// A control is `{element, read}`. `read(problems)` gives its value, or undefined if it is empty, and adds
// what is wrong with it to `problems`.

import { ApiError } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { parse } from "../lib/json.js";
import { choicesOf, controlFor, sameJson, simplify } from "../lib/schema.js";
import { icon } from "./icons.js";
import { exactText } from "./values.js";

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;
// A value with more parts than this is edited as JSON text.
const MAX_PARTS = 100;
const CONTROLS = { choice, string: text, integer: numeric, number: numeric, array: list, object: group, json };

/**
 * Returns `{element, value}`. `value()` returns what the form holds, or throws an `ApiError` that names the
 * invalid field. `label` names the form, and `initial` fills it in. `element` fires an `input` event at each
 * change.
 */
export function schemaForm(schema, { label, initial } = {}) {
  const place = { root: schema, label, path: "", required: true };
  const [body, fault] = [h("div"), h("div.fault", { role: "alert" })];
  const asJson = h("input", { type: "checkbox", oninput: switchMode });
  let control;

  function show(value) {
    control = field(asJson.checked ? {} : schema, value, place);
    fill(body, control.element);
  }

  function switchMode() {
    const problems = [];
    const value = control.read(problems);
    // Text that is not JSON stays on the page, since the fields could not hold it.
    const isStuck = !asJson.checked && problems.length > 0 && body.querySelector("textarea").value.trim() !== "";
    fill(fault, isStuck && problems[0]);
    if (isStuck) asJson.checked = true;
    else show(value);
  }

  function value() {
    const problems = [];
    const read = control.read(problems);
    if (problems.length) throw new ApiError(problems[0], 400);
    return read;
  }

  show(initial);
  const hasParts = ["object", "array"].includes(controlFor(simplify(schema, schema)));
  const mode = hasParts && h("label.check", asJson, "Edit as JSON");
  return { element: h("div.schema-form", { role: "group", "aria-label": `${label} form` }, body, mode, fault), value };
}

/**
 * Returns the control for one value, with its caption. Until the user edits it, it reads as exactly the value
 * that it was given. An optional field that was given none stays absent, so that the app applies its default.
 */
function field(declared, given, place) {
  const schema = simplify(declared, place.root, place.followed);
  const shown = given === undefined ? schema.default : given;
  const start = shown === null && schema.nullable ? undefined : shown;
  const isLarge = typeof start === "object" && Object.keys(start ?? {}).length > MAX_PARTS;
  const kind = isLarge ? "json" : controlFor(schema, start);
  const name = place.path || place.label;
  const control = CONTROLS[kind](schema, start, { ...place, name, followed: schema.followed });
  const none = schema.nullable && h("input", { type: "checkbox", checked: shown === null, "aria-label": `${name} is null` });
  const hint = [kind === "json" ? "JSON" : (schema.format ?? (kind !== "choice" && kind)), !place.required && "optional"];
  const caption = place.caption !== undefined && [h("code", exactText(place.caption)), h("small", hint.filter(Boolean).join(", "))];
  let touched = false;

  function oninput({ target }) {
    touched = true;
    if (none && target !== none) none.checked = false;
  }

  function read(problems) {
    if (!touched && (given !== undefined || !place.required)) return given;
    if (!touched && shown !== undefined) return shown;
    if (none && none.checked) return null;
    const before = problems.length;
    const value = control.read(problems);
    if (value !== undefined || !place.required || problems.length > before) return value;
    if (schema.nullable) return null;
    problems.push(`${name} needs a value.`);
  }

  const element = h(
    "div.entry",
    { oninput },
    h("div.caption", caption, none && h("label.check", none, "null")),
    control.element,
    schema.description && h("small", { dir: "auto" }, schema.description),
  );
  return { element, read };
}

function choice(schema, start, { name }) {
  const choices = choicesOf(schema);
  const title = (each) => (typeof each === "string" ? each : ({ true: "Yes", false: "No" }[each] ?? JSON.stringify(each)));
  const options = choices.map((each, value) => h("option", { value, selected: sameJson(each, start) }, title(each)));
  const element = h("select", { "aria-label": name }, h("option", { value: "" }, "Choose…"), options);
  return { element, read: () => choices[element.value] };
}

function text(schema, start, { name, path }) {
  const element = h("textarea", { rows: 1, dir: "auto", "aria-label": name, placeholder: !path && name }, start);
  return { element, read: () => element.value };
}

/** Returns the control for a number. It is a text box, because a number box would round the value. */
function numeric(schema, start, { name, path }) {
  const element = h("input", { "aria-label": name, placeholder: !path && name, autocomplete: "off", value: JSON.stringify(start) });
  function read(problems) {
    const typed = element.value.trim();
    if (NUMBER.test(typed)) return parse(typed);
    if (typed) problems.push(`${name} is not a number. Write one such as ${schema.type === "integer" ? "12" : "12.5"}.`);
  }
  return { element, read };
}

function json(schema, start, { name, path }) {
  const label = path ? name : `${name}, as JSON`;
  const attributes = { rows: 1, spellcheck: "false", "aria-label": label, placeholder: !path && label };
  const element = h("textarea.json", attributes, JSON.stringify(start, null, 2));
  function read(problems) {
    try {
      return element.value.trim() ? parse(element.value) : undefined;
    } catch {
      problems.push(`${name} is not JSON. Write a JSON value, with double quotes around a string.`);
    }
  }
  return { element, read };
}

/** Returns the control for an object. Keys that the schema does not name are edited as JSON. */
function group({ properties, required = [] }, start = {}, place) {
  const own = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);
  const keys = [...new Set([...Object.keys(properties), ...Object.keys(start)])];
  const fields = keys.map((key) => {
    const path = place.path ? `${place.path}.${key}` : key;
    return field(own(properties, key), own(start, key), { ...place, path, caption: key, required: required.includes(key) });
  });
  function read(problems) {
    const entries = keys.map((key, index) => [key, fields[index].read(problems)]);
    return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  }
  return { element: h("div.entries", fields.map(({ element }) => element)), read };
}

function list({ items }, start = [], place) {
  const fields = new Set();
  const changed = () => element.dispatchEvent(new Event("input", { bubbles: true }));
  const button = (symbol, label, onclick, text) =>
    h("button.button.quiet", { type: "button", "aria-label": label, onclick }, icon(symbol), text);
  let made = 0;

  function append(value) {
    const path = `${place.name}[${made++}]`;
    const entry = field(items, value, { ...place, path, caption: undefined, required: true });
    const remove = button("close", `Remove ${path}`, () => {
      fields.delete(entry);
      row.remove();
      add.focus();
      changed();
    });
    const row = h("div.listed", entry.element, remove);
    fields.add(entry);
    add.before(row);
    return row;
  }

  function addOne() {
    append().querySelector("textarea, select, input:not([type=checkbox])")?.focus();
    changed();
  }

  const add = button("plus", `Add to ${place.name}`, addOne, "Add");
  const element = h("div.entries", add);
  for (const value of start) append(value);
  return { element, read: (problems) => [...fields].map((entry) => entry.read(problems)) };
}
