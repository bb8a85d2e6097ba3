// What concerns every page: an engine that does not answer, and a token whose permissions have changed.

import { access } from "../lib/access.js";
import { fill, h } from "../lib/dom.js";
import { icon } from "./icons.js";

const TROUBLES = { unreachable: "The engine cannot be reached.", silent: "The engine is not answering." };

/** `trouble` is a key of `TROUBLES`, or nothing when the engine answers. */
export function showTrouble(trouble) {
  const banner = document.querySelector("#offline");
  const text = trouble ? `${TROUBLES[trouble]} What you see may be out of date.` : "";
  banner.hidden = !trouble;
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
