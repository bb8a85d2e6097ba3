// What a workflow asks a person, and the controls that answer it: yes or no, text, or JSON.

import { ApiError } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { time } from "../lib/format.js";
import { parse } from "../lib/json.js";
import { exactText, labelled } from "./values.js";

export function questionView({ prompt, response_schema: schema, until }) {
  const isPlain = Object.keys(schema).length === 1 && ["boolean", "string"].includes(schema.type);
  return [
    h("div.value.held", { dir: "auto" }, exactText(prompt)),
    !isPlain && labelled("The answer must fit this JSON Schema", h("div.value", exactText(JSON.stringify(schema)))),
    until && h("p.muted", "Open until ", time(until), "."),
  ];
}

/** `box` is for a typed answer. `replying` makes a button's handler from a function that gives the value. */
export function answerControls({ response_schema: { type } }, box, replying) {
  const button = (selector, label, value) => h(selector, { onclick: replying(value) }, label);
  if (type === "boolean") {
    return h("div.buttons", button("button.button", "No", () => false), button("button.button.primary", "Yes", () => true));
  }
  box.ariaLabel = box.placeholder = type === "string" ? "Your answer" : "Your answer, as JSON";
  const value = () => (type === "string" ? box.value : parsed(box.value));
  return [box, h("div.buttons", button("button.button.primary", "Answer", value))];
}

function parsed(text) {
  try {
    return parse(text);
  } catch {
    throw new ApiError("The answer is not JSON. Write a JSON value, with double quotes around a string.", 400);
  }
}

export function answerView(value) {
  if (typeof value === "boolean") return value ? "Yes" : "No";
  return exactText(typeof value === "string" ? `“${value}”` : JSON.stringify(value));
}
