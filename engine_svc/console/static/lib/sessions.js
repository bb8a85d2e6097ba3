// Loads a session and its turns.

import { get, getPages } from "./api.js";

export const loadSession = async (id, signal) => (await get(`sessions/${id}`, {}, { signal })).session;

/**
 * Returns every turn, however it ended, as `{id, timestamp, message, items, messages}` with the fields of its
 * state. `message` and `items` are the user's, and `messages` are the rest.
 */
export async function loadTurns(id, signal) {
  const entries = await getPages(`sessions/${id}/messages`, { all_turns: true }, { signal });
  const turns = [];
  for (const entry of entries) {
    const { turn: state, role, execution_id, timestamp, content, items } = entry;
    if (state) turns.push({ ...state, id: execution_id, timestamp, message: "", messages: [] });
    // A workflow that writes the conversation itself may begin with any message.
    if (state && role === "user") Object.assign(turns.at(-1), { message: content, items });
    else turns.at(-1).messages.push(entry);
  }
  return turns;
}
