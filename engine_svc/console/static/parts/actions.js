// Handlers for buttons that change something, and the confirmation before a change that cannot be undone.

import { ApiError } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { notice } from "./states.js";

// The second click of a double click does nothing, since the reply to the first can come before it.
// A form's `submit` event has no count of clicks, so its button is stopped here.
addEventListener("click", (event) => {
  const button = event.target.closest?.("button");
  if (event.detail > 1 && button?.form && button.type === "submit") event.preventDefault();
});

/**
 * Returns an event handler that runs `work`, never twice at once, and shows an `ApiError` in `problems`. The
 * button is marked busy and not disabled, so it keeps the focus.
 */
export function action(problems, work) {
  let busy = false;
  return async (event) => {
    event.preventDefault();
    if (busy || event.detail > 1) return;
    const control = event.currentTarget;
    control.ariaBusy = busy = true;
    fill(problems);
    try {
      await work(event);
    } catch (error) {
      if (error instanceof ApiError) fill(problems, notice("bad", error.message));
      else if (error.name !== "AbortError") throw error;
    } finally {
      control.ariaBusy = busy = false;
    }
  };
}

/** Shows a confirmation dialog, and resolves to whether the user agreed. */
export function confirmed({ title, text, yes, no }) {
  const dialog = h(
    "dialog",
    { "aria-label": title },
    h("h2", title),
    h("p", text),
    h(
      "div.buttons",
      h("button.button", { autofocus: true, onclick: () => dialog.close() }, no),
      h("button.button.danger", { onclick: () => dialog.close("yes") }, yes),
    ),
  );
  document.querySelector("main").appendChild(dialog).showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
