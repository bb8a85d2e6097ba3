// A button that puts text on the clipboard, and shows for a moment that it did.

import { fill, h } from "../lib/dom.js";
import { icon } from "./icons.js";

const CONFIRM_MS = 1500;

/** Returns the button. `text` is a function that returns what to copy. */
export function copyButton(label, text) {
  const button = h("button.button.quiet.copy", { type: "button", onclick });
  const show = (symbol, name) => Object.assign(fill(button, icon(symbol)), { title: name, ariaLabel: name });

  function onclick() {
    if (copy(text())) show("check", "Copied");
    else show("alert", "The browser did not allow copying");
    setTimeout(() => show("copy", label), CONFIRM_MS);
  }

  return show("copy", label);
}

/**
 * Copies text, and returns whether that worked. It uses `execCommand`, because `navigator.clipboard` is
 * missing where the engine is served without TLS.
 */
function copy(text) {
  const put = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", put);
  const isDone = document.execCommand("copy");
  document.removeEventListener("copy", put);
  return isDone;
}
