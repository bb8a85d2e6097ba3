// A conversation with an app. Its address names the session, so a reload finds the turn again.

import { access, loadAccess } from "../lib/access.js";
import { post, send } from "../lib/api.js";
import { cachedRenderer, fill, h } from "../lib/dom.js";
import { Draft } from "../lib/drafts.js";
import { getPageState, replaceAddress } from "../lib/page-state.js";
import { href, sessionHref } from "../lib/routes.js";
import { loadSession } from "../lib/sessions.js";
import { waitsChanged } from "../lib/waiting.js";
import { Composer } from "../parts/composer.js";
import { Conversation } from "../parts/conversation.js";
import { icon } from "../parts/icons.js";
import { rememberChat } from "../parts/sidebar.js";
import { empty, notice } from "../parts/states.js";

const NEAR_END_PX = 120;

export async function chat({ id, query, signal }) {
  rememberChat(href("chat"));
  const [found] = await Promise.all([id && loadSession(id, signal), loadAccess({ signal })]);
  const draft = Draft.of(id);
  const app = h("select", { onchange: choose });
  const user = h("input", { placeholder: "None", spellcheck: "false", onchange: choose });
  user.value = found ? found.user_id : (query.user ?? access.caller);
  const newChatLink = h("a.button", { hidden: true }, icon("plus"), "New chat");
  const health = h("div");
  const [drawApps, drawHealth] = [app, health].map(cachedRenderer);
  const turns = h("div.turns", empty("chat", "Start a conversation", "Answers, tool calls and approvals appear here as they happen.", userHint()));
  const composer = new Composer({ draft, above: health, onSend, onStop });
  let conversation;

  // An existing session's user id is used exactly as it is, and only a typed one is trimmed.
  const target = () => conversation?.session ?? { session_id: "", app: app.value, user_id: user.value.trim() };

  function showApps() {
    const fixed = conversation?.session.app;
    const apps = access.apps.filter(({ name }) => !fixed || name === fixed);
    const wanted = apps.find(({ name }) => name === (app.value || query.app));
    const chosen = wanted ?? apps.find(({ ready }) => ready) ?? apps[0];
    drawApps([apps.map(({ name, ready }) => [name, ready]), fixed], () => [
      apps.map((each) => h("option", { value: each.name, selected: each === chosen }, each.name, !each.ready && " (not ready)")),
      !apps.length && h("option", { value: fixed ?? "" }, fixed ?? "None is up yet"),
    ]);
    const { problem } = chosen ?? access;
    drawHealth([chosen?.name, chosen?.ready, problem], () => !chosen?.ready && notRunning(chosen?.name ?? fixed, problem));
    composer.setApp(chosen);
  }

  function choose() {
    // A focused field also fires its change event when another view replaces this one.
    if (signal.aborted) return;
    replaceAddress(sessionHref("chat", target()));
    rememberChat(location.hash);
    showApps();
  }

  function enter(session) {
    conversation = new Conversation(session, { signal, onChange: () => composer.setOpen(Boolean(conversation.open)) });
    fill(turns, conversation.element);
    draft.moveTo(session.session_id);
    Object.assign(newChatLink, { hidden: false, href: sessionHref("chat", { ...session, session_id: "" }) });
    app.disabled = user.disabled = true;
    choose();
  }

  async function onSend(request, shown, key) {
    const { session_id, app, user_id } = target();
    const options = { body: { ...request, session_id, app, user_id }, signal, headers: { "Idempotency-Key": key } };
    if (conversation?.open) {
      // A browser has only six connections to a host, so a queued turn does not hold one while it waits.
      const body = { ...options.body, on_busy: "queue", wait: false };
      const { execution_id, status, queued } = await (await send("POST", "invoke", { ...options, body })).json();
      conversation.begin({ ...shown, id: execution_id, status, queued });
    } else {
      const response = await send("POST", "invoke/stream", options).catch(whenBusy);
      if (!conversation) {
        enter({ session_id: response.headers.get("X-Session-ID"), app, user_id });
        conversation.watch();
      }
      conversation.begin({ ...shown, id: response.headers.get("X-Execution-ID"), status: "running" }, response);
    }
    scrollTo(0, document.body.scrollHeight);
  }

  function whenBusy(error) {
    if (error.code !== "SESSION_BUSY") throw error;
    conversation.refresh();
    throw Object.assign(error, { message: "Another turn has just begun in this session. Queue your message, or wait for that turn." });
  }

  async function onStop() {
    if (conversation.open) await post(`executions/${conversation.open.id}/cancel`);
    waitsChanged();
  }

  signal.throwIfAborted();
  showApps();
  if (found) {
    enter(found);
    await conversation.load();
    conversation.watch();
  }
  addEventListener("appschange", showApps, { signal });
  followNewContent(turns, signal);

  const settings = h("div.buttons", h("label.inline", "App", app), h("label.inline", "User", user), newChatLink);
  return h("div.chat", h("header", h("h1", "Chat"), settings), turns, composer.element);
}

function userHint() {
  // With no tokens, the user has probably also tried the command, whose default user is different.
  const command = access.caller === "local" && [" ", h("code", "agentengine invoke"), " uses your login name."];
  return h("p", "Sessions and memories belong to the user named above.", command);
}

function notRunning(name, problem) {
  return notice(
    "warning",
    h("p", h("strong", name ? `The app ${name} is not running.` : "No app is running.")),
    problem && h("p.prose", problem),
    h("p", "For more, read the logs of its runtime and its tool pod, or the output of ", h("code", "agentengine dev up"), "."),
  );
}

/** Scrolls down as text arrives, unless the user has scrolled up. */
function followNewContent(turns, signal) {
  // A page that the user returns to starts where they left it. Any other starts at its end.
  let height = getPageState("scroll") === undefined ? 0 : Infinity;
  const observer = new ResizeObserver(() => {
    if (scrollY + innerHeight > height - NEAR_END_PX) scrollTo(0, document.body.scrollHeight);
    height = document.body.scrollHeight;
  });
  observer.observe(turns);
  signal.addEventListener("abort", () => observer.disconnect());
}
