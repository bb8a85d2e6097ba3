// The controls that answer each kind of wait.
//
// Each gives `{fields, buttons}`. `sending` makes a button's handler from a function that gives the answer, and
// `note` gives what the person has typed as a note.

import { fill, h } from "../lib/dom.js";
import { changesBetween, changesView } from "./changes.js";
import { icon } from "./icons.js";
import { schemaForm } from "./schema-form.js";

export const NOTE_LABELS = {
  approval: "Note (the agent reads it if you reject)",
  review: "Note (optional)",
  question: "Note (optional)",
};

const plain = (label, onclick) => h("button.button", { onclick }, label);
const primary = (label, onclick) => h("button.button.primary", { onclick }, label);

export function reviewControls(sending, note) {
  const deciding = (decision) => sending(() => ({ decision, reviewer_notes: note() }));
  return { buttons: [plain("Reject", deciding("deny")), primary("Approve", deciding("approve"))] };
}

export function questionControls({ response_schema: schema }, sending, note) {
  const replying = (value) => sending(() => ({ answer: value(), note: note() }));
  if (schema.type === "boolean") return { buttons: [plain("No", replying(() => false)), primary("Yes", replying(() => true))] };
  const form = schemaForm(schema, { label: "Your answer" });
  return { fields: form.element, buttons: primary("Answer", replying(form.value)) };
}

/** Also gives `editButton(schema)`. While the editor is open, Approve sends what it holds. */
export function approvalControls({ args }, sending, note) {
  const [editor, changes] = [h("div"), h("div")];
  const edited = () => (form && changesBetween(args, form.value()).length ? form.value() : undefined);
  const approve = primary("Approve", sending(() => ({ confirmed: true, args: edited(), note: note() })));
  const reject = plain("Reject", sending(() => ({ confirmed: false, rejection_message: note() })));
  let form;

  function showChanges() {
    try {
      const view = form && changesView("Your changes", args, form.value());
      fill(changes, view);
      fill(approve, view ? "Approve with changes" : "Approve");
    } catch (error) {
      fill(changes, h("p.fault", error.message));
    }
  }

  function editButton(schema) {
    const onclick = () => {
      form = form ? null : schemaForm(schema, { label: "Arguments", initial: args });
      fill(editor, form?.element).querySelector("textarea, select, input:not([type=checkbox])")?.focus();
      fill(button, form ? [icon("close"), "Discard changes"] : [icon("edit"), "Edit"]);
      showChanges();
    };
    const button = h("button.button.quiet", { onclick }, icon("edit"), "Edit");
    return button;
  }

  editor.addEventListener("input", showChanges);
  return { fields: [editor, changes], buttons: [reject, approve], editButton };
}
