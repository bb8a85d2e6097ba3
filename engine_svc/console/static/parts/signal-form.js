// Sends a signal to an open turn.

import { post } from "../lib/api.js";
import { cachedRenderer, fill, h } from "../lib/dom.js";
import { newKey } from "../lib/keys.js";
import { waitsChanged } from "../lib/waiting.js";
import { action } from "./actions.js";
import { schemaForm } from "./schema-form.js";
import { notice } from "./states.js";

// The engine's pattern for a signal's name. Any other name could send the request to another route.
const NAME = "\\w[\\w.:\\-]{0,127}";

/** `awaited` maps the name of each signal that the turn waits for to the schema of its data. */
export function signalForm(executionId, awaited) {
  const [first = ""] = awaited.keys();
  const title = "1 to 128 letters, digits or _, with any of . : - after the first";
  const name = h("input", { value: first, list: "signals", required: true, pattern: NAME, title, autocomplete: "off", oninput: drawData });
  const [body, result] = [h("div"), h("div")];
  const draw = cachedRenderer(body);
  let data, unconfirmed;

  function drawData() {
    const schema = awaited.get(name.value) ?? {};
    const initial = Object.keys(schema).length ? undefined : null;
    draw(schema, () => (data = schemaForm(schema, { label: "Data", initial })).element);
  }

  // A signal that is sent again after a lost reply keeps its key, and so arrives once.
  const onsubmit = action(result, async () => {
    const [named, value] = [name.value, data.value()];
    const sent = JSON.stringify([named, value]);
    if (unconfirmed?.sent !== sent) unconfirmed = { sent, key: newKey() };
    await post(`executions/${executionId}/signals/${named}`, value, {}, { headers: { "Idempotency-Key": unconfirmed.key } });
    unconfirmed = null;
    fill(result, notice("good", "The signal ", h("code", named), " was sent."));
    waitsChanged();
  });

  drawData();
  const close = h("button.button", { type: "button", onclick: () => form.remove() }, "Close");
  const form = h(
    "form.card",
    { onsubmit, "aria-label": "Signal" },
    h("header", h("h2", "Send a signal"), h("small", "It is kept until the turn waits for it.")),
    h(
      "div.stack",
      h("label.field", "Name", name),
      h("datalist", { id: "signals" }, [...awaited.keys()].map((value) => h("option", { value }))),
      h("div.field", "Data", body),
      result,
    ),
    h("footer", h("div.buttons", close, h("button.button.primary", "Send"))),
  );
  return form;
}
