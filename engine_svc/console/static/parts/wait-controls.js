// The controls that answer each kind of interrupt.
//
// Each function returns `{fields, buttons}`. `handlerFor` makes a button's handler from a function that
// returns the answer, and `note` returns what the person has typed as a note.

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

export function reviewControls(handlerFor, note) {
  const decisionHandler = (decision) => handlerFor(() => ({ decision, reviewer_notes: note() }));
  return { buttons: [plain("Reject", decisionHandler("deny")), primary("Approve", decisionHandler("approve"))] };
}

export function questionControls({ response_schema: schema }, handlerFor, note) {
  const answerHandler = (value) => handlerFor(() => ({ answer: value(), note: note() }));
  if (schema.type === "boolean") return { buttons: [plain("No", answerHandler(() => false)), primary("Yes", answerHandler(() => true))] };
  const form = schemaForm(schema, { label: "Your answer" });
  return { fields: form.element, buttons: primary("Answer", answerHandler(form.value)) };
}

/**
 * Returns the controls for an approval, and also `editButton(schema)`. While the editor is open, Approve
 * sends its arguments.
 */
export function approvalControls({ args }, handlerFor, note) {
  const [editor, changes] = [h("div"), h("div")];
  const edited = () => (form && changesBetween(args, form.value()).length ? form.value() : undefined);
  const approve = primary("Approve", handlerFor(() => ({ confirmed: true, args: edited(), note: note() })));
  const reject = plain("Reject", handlerFor(() => ({ confirmed: false, rejection_message: note() })));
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
