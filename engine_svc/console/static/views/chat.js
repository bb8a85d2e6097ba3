// A conversation with an app. Its address names the session, so a reload finds the turn again.

import { access, loadAccess } from "../lib/access.js";
import { post, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { preview } from "../lib/format.js";
import { href, sessionHref } from "../lib/routes.js";
import { loadSession } from "../lib/sessions.js";
import { waitsChanged } from "../lib/waiting.js";
import { composer } from "../parts/composer.js";
import { icon } from "../parts/icons.js";
import { LiveTurn, timelineLink } from "../parts/live-turn.js";
import { rememberChat } from "../parts/sidebar.js";
import { empty } from "../parts/states.js";
import { recordedTurns, userMessage } from "../parts/steps.js";

const NEAR_THE_END = 120;

export async function chat({ id, query, signal }) {
  rememberChat(href("chat"));
  await loadAccess({ signal });
  const session = id ? await loadSession(id, query, signal) : { app: query.app, user_id: query.user, messages: [] };
  const { app, user } = pickers(session);
  const turns = h("div.turns");
  const welcome = empty("chat", "Start a conversation", "Answers, tool calls and approvals appear here as they happen.", whoseMemories());
  const fresh = h("a.button", { hidden: true }, icon("plus"), "New chat");
  // A session that exists keeps its user as written.
  const userId = () => (session.session_id ? session.user_id : user.value.trim());
  let live;

  function settleOn(sessionId) {
    Object.assign(session, { session_id: sessionId, user_id: userId() });
    history.replaceState(null, "", sessionHref("chat", session));
    rememberChat(location.hash);
    Object.assign(fresh, { hidden: false, href: sessionHref("chat", { ...session, session_id: "" }) });
    app.disabled = Boolean(session.app);
    user.disabled = true;
  }

  function follow(turn) {
    welcome.remove();
    live?.superseded();
    live = new LiveTurn({ ...turn, signal, onOpen: box.setOpen });
    turns.append(live.element);
  }

  const box = composer({
    async onSend(message, attached, key) {
      const said = attached.length ? { content: [{ type: "input_text", text: message }, ...attached] } : { message };
      const body = { ...said, app: app.value, user_id: userId(), session_id: session.session_id };
      const response = await send("POST", "invoke/stream", { body, signal, headers: { "Idempotency-Key": key } });
      session.app = app.value;
      settleOn(response.headers.get("X-Session-ID"));
      const items = attached.map((item) => ({ kind: item.type.replace("input_", ""), item }));
      follow({ id: response.headers.get("X-Execution-ID"), message, items, response });
      scrollTo(0, document.body.scrollHeight);
    },
    async onStop() {
      await post(`executions/${live.id}/cancel`);
      waitsChanged();
    },
  });

  const recorded = recordedTurns(session.messages);
  const { last } = session;
  // The last turn is drawn from its events, which also hold what its nested agents did.
  const replayed = last && recorded.at(-1)?.id === last.execution_id ? recorded.pop() : null;
  for (const turn of recorded) {
    turns.append(h("section.turn", userMessage(turn.message, turn.items), turn.steps, h("footer", timelineLink(turn.id))));
  }
  if (last) follow({ id: last.execution_id, message: replayed?.message ?? preview(last), items: replayed?.items });
  if (id) settleOn(id);
  else turns.append(welcome);
  keepAtTheEnd(turns, signal);

  const settings = h("div.buttons", h("label.inline", "App", app), h("label.inline", "User", user), fresh);
  return h("div.chat", h("header", h("h1", "Chat"), settings), turns, box.element);
}

function whoseMemories() {
  // With no tokens, this is most likely someone who has also tried the command.
  const command = access.caller === "local" && [" ", h("code", "agentengine invoke"), " uses your login name."];
  return h("p", "Sessions and memories belong to the user named above.", command);
}

function pickers({ session_id, app: chosen, user_id }) {
  const apps = session_id && chosen ? [{ name: chosen, ready: true }] : access.apps;
  chosen ??= apps.find(({ ready }) => ready)?.name;
  const app = h(
    "select",
    apps.map(({ name, ready }) => h("option", { value: name, selected: name === chosen }, name, !ready && " (not ready)")),
    !apps.length && h("option", { value: "" }, "None is up yet"),
  );
  const user = h("input", { value: user_id ?? (session_id ? "" : access.caller), placeholder: "None", spellcheck: "false" });
  return { app, user };
}

/** Scrolls with new text, unless the reader has gone up to read. */
function keepAtTheEnd(turns, signal) {
  let height = 0;
  const observer = new ResizeObserver(() => {
    if (scrollY + innerHeight > height - NEAR_THE_END) scrollTo(0, document.body.scrollHeight);
    height = document.body.scrollHeight;
  });
  observer.observe(turns);
  signal.addEventListener("abort", () => observer.disconnect());
}
