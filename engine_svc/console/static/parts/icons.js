// Line icons on a grid of 24.

import { svg } from "../lib/dom.js";

const CIRCLE = "M12 3a9 9 0 1 0 0 18a9 9 0 0 0 0-18";
const PATHS = {
  agent: "M7 8h10a3 3 0 0 1 3 3v6a3 3 0 0 1-3 3H7a3 3 0 0 1-3-3v-6a3 3 0 0 1 3-3M12 8V4M9 13v2M15 13v2",
  alert: `${CIRCLE}M12 7.5v5M12 16.4v.1`,
  approval: `${CIRCLE}M8.5 12.3l2.5 2.5l4.5-5.3`,
  branch: "M7 4v16M7 15c0-4 10-1 10-7V4M14 7l3-3l3 3",
  chat: "M6 4h12a3 3 0 0 1 3 3v7a3 3 0 0 1-3 3h-7l-5 4v-4a3 3 0 0 1-3-3V7a3 3 0 0 1 3-3",
  check: "M5 12.5l4.5 4.5L19 7.5",
  chevron: "M9 6l6 6l-6 6",
  close: "M7 7l10 10M17 7L7 17",
  copy: "M11 9h7a2 2 0 0 1 2 2v7a2 2 0 0 1-2 2h-7a2 2 0 0 1-2-2v-7a2 2 0 0 1 2-2M5 15a2 2 0 0 1-1-2V6a2 2 0 0 1 2-2h7a2 2 0 0 1 2 1",
  edit: "M4 20l1-4.5L16.5 4a1.4 1.4 0 0 1 2 0L20 5.5a1.4 1.4 0 0 1 0 2L8.5 19zM14 6.5l3.5 3.5",
  executions: "M4 6h8M8 12h12M13 18h5",
  file: "M7 3h7l5 5v11a2 2 0 0 1-2 2H7a2 2 0 0 1-2-2V5a2 2 0 0 1 2-2M14 3v5h5",
  handoff: "M4 12h15M14 7l5 5l-5 5",
  inbox: "M3 13l3-8h12l3 8v4a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2zM3 13h5l1.5 2.5h5L16 13h5",
  link: "M10 6H6a2 2 0 0 0-2 2v10a2 2 0 0 0 2 2h10a2 2 0 0 0 2-2v-4M14 4h6v6M20 4l-9 9",
  lock: "M7 11h10a2 2 0 0 1 2 2v5a2 2 0 0 1-2 2H7a2 2 0 0 1-2-2v-5a2 2 0 0 1 2-2M8 11V8a4 4 0 0 1 8 0v3",
  model: "M12 3q1 8 9 9q-8 1-9 9q-1-8-9-9q8-1 9-9",
  output: "M5 21V4h13l-3 4.5l3 4.5H5",
  plus: "M12 5v14M5 12h14",
  progress: "M3 12h4l3-7l4 14l3-7h4",
  question: `${CIRCLE}M9.5 9.5a2.5 2.5 0 1 1 3.8 2.1c-.8.5-1.3 1-1.3 1.9M12 16.7v.1`,
  retry: "M19.5 13a7.5 7.5 0 1 1-2-6.2L20 9M20 4v5h-5",
  review: "M12 3l8 3v6c0 4-3 7.5-8 9c-5-1.5-8-5-8-9V6z",
  run: "M7 4.5l12 7.5l-12 7.5z",
  search: "M11 4a7 7 0 1 0 0 14a7 7 0 0 0 0-14M16 16l4.5 4.5",
  send: "M12 19V5M6 11l6-6l6 6",
  sessions: "M12 3l9 5l-9 5l-9-5zM3 12.5l9 5l9-5M3 17l9 5l9-5",
  signal: "M13 3L5 13.5h6L10 21l9-11h-6.5z",
  sleep: `${CIRCLE}M12 7.5V12l3 2`,
  step: "M4 19h5v-5h5V9h6V5",
  stop: "M8 6h8a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2H8a2 2 0 0 1-2-2V8a2 2 0 0 1 2-2",
  tool: "M8 7l-5 5l5 5M16 7l5 5l-5 5M13.5 5l-3 14",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  usage: "M4 4v14a2 2 0 0 0 2 2h14M9 16v-4M13.5 16V7M18 16v-6",
  webhooks: "M6 16v-5a6 6 0 0 1 12 0v5l1.5 2h-15zM10 21h4",
  workflow: "M4 4h6v6H4zM14 14h6v6h-6zM7 10v4a3 3 0 0 0 3 3h4",
};

export function icon(name) {
  return svg("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true", "data-name": name }, svg("path", { d: PATHS[name] ?? CIRCLE }));
}
