// The box for writing a message, or a workflow's input. While a turn is open, the user can cancel it or queue
// another.

import { ApiError } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { newKey } from "../lib/keys.js";
import { action } from "./actions.js";
import { icon } from "./icons.js";
import { partOf } from "./items.js";
import { schemaForm } from "./schema-form.js";

export class Composer {
  #problems = h("div");
  #attached = h("div.items");
  #fields = h("div.fields");
  // On a phone, the focus would raise the keyboard over the conversation.
  #box = h("textarea", { rows: 1, dir: "auto", "aria-label": "Message", autofocus: matchMedia("(pointer: fine)").matches });
  #picker = h("input", { type: "file", multiple: true, "aria-label": "Attach images or files" });
  #attach = h("label.button.quiet.attach", { title: "Attach images or files" }, icon("plus"), this.#picker);
  #switch = h("button.button.quiet.switch", { type: "button" });
  #send = h("button.button.primary");
  #stop;
  #draft;
  #onSend;
  #app = {};
  #isOpen = false;
  #prefersMessage;
  // The form for a workflow's input, while that is shown in place of the box.
  #form;

  /** `onSend` gets the request's `message`, `content` or `input`, what to show for it, and an idempotency key. */
  constructor({ draft, above, onSend, onStop }) {
    [this.#draft, this.#onSend, this.#prefersMessage] = [draft, onSend, Boolean(draft.text)];
    const stop = { type: "button", hidden: true, onclick: action(this.#problems, onStop) };
    this.#stop = h("button.button", stop, icon("stop"), h("span", "Stop"));
    const onsubmit = action(this.#problems, (event) => this.#submit(event));
    const form = h("form", { onsubmit }, this.#fields, this.#attach, this.#box, this.#stop, this.#send);
    this.element = h("div.composer", above, this.#problems, this.#attached, form, this.#switch);

    this.#box.value = draft.text;
    this.#box.addEventListener("input", () => draft.update({ text: this.#box.value }));
    this.#box.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      form.requestSubmit();
    });
    this.#picker.addEventListener("change", () => {
      this.#setFiles([...draft.files, ...this.#picker.files]);
      this.#picker.value = "";
    });
    this.#switch.addEventListener("click", () => {
      this.#prefersMessage = !this.#prefersMessage;
      this.setApp(this.#app);
    });
    this.#setFiles(draft.files);
  }

  /** Shows the box or the form that suits this app, which is an entry of the list of apps. */
  setApp(app = {}) {
    const { name, is_workflow, input_schema: schema } = (this.#app = app);
    const hasForm = Boolean(schema) && !takesText(schema);
    const [forms, key] = [this.#draft.forms, JSON.stringify([name, schema])];
    if (hasForm && !forms.has(key)) forms.set(key, schemaForm(schema, { label: "Input" }));
    this.#form = hasForm && !this.#prefersMessage ? forms.get(key) : null;
    if (this.#fields.firstChild !== this.#form?.element) fill(this.#fields, this.#form?.element);
    this.#fields.hidden = !this.#form;
    this.#box.hidden = this.#attach.hidden = this.#attached.hidden = Boolean(this.#form);
    this.#box.placeholder = is_workflow && !schema ? "This workflow needs no input" : "Write a message";
    this.#switch.hidden = !hasForm;
    fill(this.#switch, this.#form ? "Write a message instead" : "Fill in a form instead");
    this.setOpen(this.#isOpen);
  }

  /** Updates the buttons for whether the session has an open turn. */
  setOpen(isOpen) {
    this.#isOpen = isOpen;
    if (!isOpen && document.activeElement === this.#stop) (this.#form ? this.#send : this.#box).focus();
    this.#stop.hidden = !isOpen;
    const { is_workflow, input_schema } = this.#app;
    const runs = this.#form || (is_workflow && !input_schema);
    const [symbol, word] = isOpen ? ["sleep", "Queue"] : runs ? ["run", "Run"] : ["send", "Send"];
    this.#send.title = isOpen ? "Send it when the turns before it have ended" : "";
    if (this.#send.textContent !== word) fill(this.#send, icon(symbol), h("span", word));
  }

  #setFiles(files) {
    this.#draft.update({ files });
    const chip = (file) => {
      const onclick = () => this.#setFiles(files.filter((each) => each !== file));
      return h("button.chip", { type: "button", "aria-label": `Remove ${file.name}`, onclick }, h("span", file.name), icon("close"));
    };
    fill(this.#attached, files.map(chip));
  }

  async #submit({ submitter }) {
    if (this.#form) {
      const input = this.#form.value();
      return this.#sendOnce({ input }, { message: JSON.stringify(input) ?? "" }, input);
    }
    const [message, { files }] = [this.#box.value, this.#draft];
    // A workflow may start with nothing, but not by a stray Enter.
    if (!message.trim() && !files.length && !(this.#app.is_workflow && submitter)) return;
    const parts = await Promise.all(files.map(readFilePart));
    await this.#sendOnce(
      parts.length ? { content: [{ type: "input_text", text: message }, ...parts] } : { message },
      { message, items: parts.map((item) => ({ kind: item.type.replace("input_", ""), item })) },
      [message, files.map(({ name, size, lastModified }) => [name, size, lastModified])],
    );
    this.#setFiles(this.#draft.files.filter((each) => !files.includes(each)));
    if (this.#box.value.startsWith(message)) this.#box.value = this.#box.value.slice(message.length);
    this.#draft.update({ text: this.#box.value });
  }

  /**
   * Sends a request with an idempotency key. A request with the same `identity` that is sent again after a
   * lost reply has the same key, and so joins the first turn.
   */
  async #sendOnce(request, shown, identity) {
    const sent = JSON.stringify([identity]);
    if (this.#draft.unconfirmed?.sent !== sent) this.#draft.update({ unconfirmed: { sent, key: newKey() } });
    await this.#onSend(request, shown, this.#draft.unconfirmed.key);
    this.#draft.update({ unconfirmed: null });
  }
}

/** Whether a workflow's parameter takes any text, so that a message will do. */
function takesText(schema) {
  const isText = ({ type, enum: choices, format }) => type === "string" && !choices && !format;
  return Object.keys(schema).length === 0 || (schema.anyOf ?? [schema]).some(isText);
}

const readFilePart = (file) =>
  partOf(file).catch(() => {
    throw new ApiError(`${file.name} cannot be read. Remove it, and attach it again.`, 400);
  });
