// The dialog that asks for a token. It covers the page until the engine accepts one.

import { loadAccess } from "../lib/access.js";
import { ApiError, NOT_DONE, token } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { action } from "./actions.js";
import { notice } from "./states.js";

const REVOKED = "The engine no longer accepts your token.";

const problems = h("div");
let rejectionReason = REVOKED;

/**
 * Says in the dialog that a change was dropped. It is not said on the page, which is replaced if another
 * person signs in.
 */
export function showDropped() {
  fill(problems, notice("warning", `${rejectionReason} ${NOT_DONE}`));
}

export function askForToken(reason = REVOKED) {
  rejectionReason = reason;
  const input = h("input", { type: "password", required: true, autofocus: true, autocomplete: "off" });
  fill(problems, token.get() && notice("warning", rejectionReason));
  return new Promise((resolve) => {
    const onsubmit = action(problems, async () => {
      const given = input.value.trim().replace(/^Bearer\s+/i, "");
      input.select();
      await check(given);
      token.set(given);
      dialog.remove();
      resolve();
    });
    const dialog = h(
      "dialog.sign-in",
      { "aria-label": "Sign in", onclose: () => dialog.showModal() },
      h(
        "form",
        { onsubmit },
        h("img", { src: "console/logo.svg", alt: "", width: 40, height: 40 }),
        h("h2", "Sign in to Open Agent Engine"),
        h("p", "This engine needs a token. Its operator makes one with ", h("code", "agentengine tokens create"), "."),
        h("label.field", "Token", input),
        problems,
        h("button.button.primary", "Sign in"),
        h("small", "The token stays in this tab until you close it."),
      ),
    );
    document.body.appendChild(dialog).showModal();
  });
}

async function check(given) {
  const unknownToken = new ApiError("The engine does not know this token. Check that you copied all of it.", 401);
  // A token with other characters cannot be sent in a header.
  if (!/^[!-~]+$/.test(given)) throw unknownToken;
  await loadAccess({ token: given, askForToken: false }).catch((error) => {
    throw error.status === 401 && !error.expired ? unknownToken : error;
  });
}
