// Retries a failed turn. A call that may have had its effect runs again only on the user's word.

import { get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { action, confirmed } from "./actions.js";
import { icon } from "./icons.js";

export function retryButton({ execution_id, error_code }, problems, onRetried) {
  const onclick = action(problems, async () => {
    const { execution } = await get(`executions/${execution_id}`, {}, { partOfChange: true });
    if (execution.status !== "error") return onRetried();
    const lost = (execution.completed_tool_calls ?? []).filter(({ status }) => status === "unknown");
    const question = {
      title: "Run a call that may already have had its effect?",
      text:
        `Nobody knows whether ${lost.map(({ name }) => name).join(", ")} finished. A retry runs it again, ` +
        "with the same idempotency key. Check what it did first.",
      yes: "Run it again",
      no: "Leave it",
    };
    if (lost.length && !(await confirmed(question))) return;
    await post(`executions/${execution_id}/retry`, { wait: false, rerun_unknown: lost.length > 0 });
    onRetried();
  });
  return error_code !== "policy_denied" && h("button.button", { onclick }, icon("retry"), "Retry");
}
