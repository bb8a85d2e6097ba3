// Retries a failed turn. The user first has to resolve any call whose outcome is unknown.

import { may, maySeeActivities } from "../lib/access.js";
import { get, getPages, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { action } from "./actions.js";
import { icon } from "./icons.js";
import { isUnknown, unknownCalls } from "./unknown-calls.js";

/**
 * Returns the Retry button. An error, or the form for calls whose outcome is unknown, is shown in `problems`.
 */
export function retryButton({ execution_id, error_code }, problems, onRetried) {
  const path = `executions/${execution_id}`;
  const onclick = action(problems, async () => {
    const { execution } = await get(path, {}, { partOfChange: true });
    if (execution.status !== "error") return onRetried();
    const calls = maySeeActivities()
      ? await getPages(`${path}/activities`, {}, { partOfChange: true })
      : (execution.completed_tool_calls ?? []);
    if (calls.some(isUnknown)) return fill(problems, unknownCalls(execution, calls.filter(isUnknown), onRetried));
    await post(`${path}/retry`, { wait: false });
    onRetried();
  });
  return may("invoke") && error_code !== "policy_denied" && h("button.button", { onclick }, icon("retry"), "Retry");
}
