// The box in which a message is written. While a turn is open, its button stops that turn.

import { ApiError } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { action } from "./actions.js";
import { icon } from "./icons.js";
import { partOf } from "./items.js";

export function composer({ onSend, onStop }) {
  const problems = h("div");
  // On a phone, the focus would raise the keyboard over the conversation.
  const autofocus = matchMedia("(pointer: fine)").matches;
  const input = h("textarea", { rows: 1, "aria-label": "Message", placeholder: "Write a message", autofocus });
  const send = h("button.button.primary", icon("send"), "Send");
  const stop = h("button.button", { type: "button", hidden: true, onclick: action(problems, onStop) }, icon("stop"), "Stop");
  // A message that is sent again after a lost answer keeps its key, and so joins its first turn.
  let unconfirmed = null;
  let files = [];
  const attached = h("div.items");
  const picker = h("input", { type: "file", multiple: true, "aria-label": "Attach images or files" });
  picker.addEventListener("change", () => {
    setFiles([...files, ...picker.files]);
    picker.value = "";
  });

  function setFiles(chosen) {
    files = chosen;
    const chip = (file) => {
      const onclick = () => setFiles(files.filter((each) => each !== file));
      return h("button.chip", { type: "button", "aria-label": `Remove ${file.name}`, onclick }, h("span", file.name), icon("close"));
    };
    fill(attached, files.map(chip));
  }

  const onsubmit = action(problems, async () => {
    const [message, sent] = [input.value, files];
    if (send.hidden || !(message.trim() || sent.length)) return;
    if (unconfirmed?.message !== message || unconfirmed.sent !== sent) {
      unconfirmed = { message, sent, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    }
    await onSend(message, await Promise.all(sent.map(readable)), unconfirmed.key);
    unconfirmed = null;
    setFiles(files.filter((each) => !sent.includes(each)));
    if (input.value.startsWith(message)) input.value = input.value.slice(message.length);
  });
  const form = h("form", { onsubmit }, h("label.button.quiet.attach", { title: "Attach images or files" }, icon("plus"), picker), input, send, stop);
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  });

  return {
    element: h("div.composer", problems, attached, form),
    setOpen(open) {
      if ([send, stop].includes(document.activeElement)) input.focus();
      [send.hidden, stop.hidden] = [open, !open];
    },
  };
}

const readable = (file) =>
  partOf(file).catch(() => {
    throw new ApiError(`${file.name} cannot be read. Remove it, and attach it again.`, 400);
  });
