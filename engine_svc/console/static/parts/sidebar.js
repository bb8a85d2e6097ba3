// The navigation, with the number of open waits in the inbox and the name of the token.

import { access, may, mayAnswer } from "../lib/access.js";
import { get, token } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { inBackground } from "../lib/polling.js";
import { href } from "../lib/routes.js";
import { waitsPoller } from "../lib/waiting.js";
import { icon } from "./icons.js";

const POLL_MS = 5000;

const waiting = h("span.count");
const chatLink = h("a", { href: href("chat") });

export function drawSidebar(sections, current) {
  const links = sections.map(({ name, title }) => {
    const link = name === "chat" ? chatLink : h("a", { href: href(name) });
    link.ariaCurrent = name === current?.name ? "page" : null;
    return fill(link, icon(name), title, name === "inbox" && waiting);
  });
  fill(
    document.querySelector("#sidebar"),
    h("a.brand", { href: "#/" }, h("img", { src: "console/logo.svg", alt: "" }), "Open Agent Engine"),
    h("nav", { "aria-label": "Sections" }, links),
    token.get() &&
      h(
        "div.caller",
        h("div", h("strong", access.caller), h("small", may("admin") ? "admin" : access.permissions.join(", "))),
        h("button.button.quiet", { onclick: signOut }, "Sign out"),
      ),
  );
}

function signOut() {
  token.forget();
  history.replaceState(null, "", "#/");
  location.reload();
}

/** Makes the Chat link lead back to this conversation. */
export function rememberChat(address) {
  chatLink.href = address;
}

export function forgetChat(sessionId) {
  if (chatLink.hash.split("?")[0] === href("chat", sessionId)) rememberChat(href("chat"));
}

export function showWaiting(total) {
  fill(waiting, mayAnswer() && total > 0 && number(total));
}

export function watchInbox(signal) {
  if (!mayAnswer()) return showWaiting(0);
  const poller = waitsPoller(signal);
  poller.wake();
  const counting = poller.until(
    () => POLL_MS,
    async () => showWaiting((await get("interrupts", { limit: 1 }, { signal })).total),
  );
  inBackground(counting, () => fill(waiting));
}
