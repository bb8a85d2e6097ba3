// Starts the console, and shows the view that the address names.

import { access, loadAccess, may, watchAccess } from "./lib/access.js";
import { connect } from "./lib/api.js";
import { replaceAddress, trackScroll } from "./lib/page-state.js";
import { inBackground } from "./lib/polling.js";
import { currentRoute, href } from "./lib/routes.js";
import { showConnectionProblem, showNewPermissions } from "./parts/banners.js";
import { drawSidebar, watchInbox } from "./parts/sidebar.js";
import { askForToken, showDropped } from "./parts/sign-in.js";
import { empty, failure, homeLink, loading } from "./parts/states.js";
import { answered } from "./views/answered.js";
import { chat } from "./views/chat.js";
import { execution } from "./views/execution.js";
import { executions } from "./views/executions.js";
import { inbox } from "./views/inbox.js";
import { session } from "./views/session.js";
import { sessions } from "./views/sessions.js";
import { usage } from "./views/usage.js";
import { webhooks } from "./views/webhooks.js";

// The sections of the navigation. A token may use one if it has any of `needs`, and starts in the first that
// it may use. `all` is the view for an address with no id, and `one` the view for an address with an id.
const SECTIONS = [
  { name: "chat", title: "Chat", needs: ["invoke"], all: chat, one: chat },
  { name: "inbox", title: "Inbox", needs: ["approve", "review", "audit"], all: inbox, one: answered },
  { name: "executions", title: "Executions", needs: ["invoke", "audit"], all: executions, one: execution },
  { name: "sessions", title: "Sessions", needs: ["invoke", "audit"], all: sessions, one: session },
  { name: "usage", title: "Usage", needs: ["invoke", "audit"], all: usage, one: usage },
  { name: "webhooks", title: "Webhooks", needs: ["audit"], all: webhooks, one: webhooks },
];

const main = document.querySelector("main");
let viewController = new AbortController();

async function show() {
  viewController.abort();
  viewController = new AbortController();
  const { signal } = viewController;
  main.replaceChildren(loading());
  const content = await open(signal).catch((error) => failure(error, show, "h1"));
  if (signal.aborted) return;
  main.replaceChildren(content);
  trackScroll(main, signal);
  (main.querySelector("[autofocus], [data-linked]") ?? main).focus({ preventScroll: true });
}

async function open(signal) {
  if (!access.caller) await loadAccess();
  signal.throwIfAborted();
  inBackground(watchAccess(signal), () => showConnectionProblem("unreachable"));
  const allowed = SECTIONS.filter(({ needs }) => needs.some(may));
  if (!currentRoute().section && allowed.length) replaceAddress(href(allowed[0].name));
  const route = currentRoute();
  const section = SECTIONS.find(({ name }) => name === route.section);
  drawSidebar(allowed, section);
  document.title = `${section?.title ?? "Not found"} · Open Agent Engine`;
  if (!section) return empty("alert", "There is no such page", "Check the address.", homeLink(), "h1");
  if (!allowed.includes(section)) {
    const needed = `It needs the ${section.needs.join(" or ")} permission, which ${access.caller} lacks.`;
    return empty("lock", "Your token does not open this page", needed, homeLink(), "h1");
  }
  // The inbox counts the open waits itself. Every other view needs a poller for the count in the sidebar.
  if (section.name !== "inbox" || route.id) watchInbox(signal);
  return (route.id ? section.one : section.all)({ ...route, signal });
}

connect({
  onConnectionProblem: showConnectionProblem,
  onDropped: showDropped,
  async onUnauthenticated(reason) {
    const earlier = access.caller;
    await askForToken(reason);
    // The view is redrawn only for another caller. The same caller continues with what they had typed.
    if (earlier && earlier !== access.caller) show();
  },
});
addEventListener("hashchange", show);
addEventListener("permissionschange", ({ detail: earlier }) => {
  showNewPermissions(earlier);
  show();
});
show();
