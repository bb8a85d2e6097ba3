// The banners above every page: for an engine that does not answer, and for a token whose permissions
// changed.

import { access } from "../lib/access.js";
import { fill, h } from "../lib/dom.js";
import { icon } from "./icons.js";

const CONNECTION_PROBLEMS = { unreachable: "The engine cannot be reached.", silent: "The engine is not answering." };

/** Shows the banner for a key of `CONNECTION_PROBLEMS`, or hides it if `problem` is false. */
export function showConnectionProblem(problem) {
  const banner = document.querySelector("#offline");
  const text = problem ? `${CONNECTION_PROBLEMS[problem]} What you see may be out of date.` : "";
  banner.hidden = !problem;
  if (banner.textContent !== text) fill(banner, text);
}

export function showNewPermissions(earlier) {
  const banner = document.querySelector("#permissions");
  const lacking = (some, others) => some.filter((each) => !others.includes(each)).join(", ");
  const [lost, gained] = [lacking(earlier, access.permissions), lacking(access.permissions, earlier)];
  const dismiss = h("button.button.quiet", { "aria-label": "Dismiss", onclick: () => (banner.hidden = true) }, icon("close"));
  fill(banner, "Your token's permissions have changed.", lost && ` It lost ${lost}.`, gained && ` It gained ${gained}.`, dismiss);
  banner.hidden = false;
}
