// The events that have not reached their webhook.

import { may } from "../lib/access.js";
import { post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { time } from "../lib/format.js";
import { href } from "../lib/routes.js";
import { action } from "../parts/actions.js";
import { appFilter, choiceFilter } from "../parts/filters.js";
import { pagedList } from "../parts/paged-list.js";
import { badge, empty } from "../parts/states.js";

export function webhooks({ query, signal }) {
  return pagedList({
    name: "deliveries",
    path: "webhook-deliveries",
    address: (given) => href("webhooks", "", given),
    title: "Webhooks",
    about: "The events that have not reached their receiver, newest first.",
    filters: [choiceFilter("status", "Status", [["pending", "Pending"], ["failed", "Failed"]]), appFilter(query)],
    columns: {
      Event: ["main", event],
      Webhook: ["person", (each) => [each.webhook, h("small", each.app)]],
      Happened: ["date.wide", (each) => time(each.created_at)],
      Delivery: ["delivery", state],
    },
    whenEmpty: empty("webhooks", "Nothing is undelivered", "An event is listed until a webhook in agent.yaml has taken it."),
    query,
    signal,
  });
}

function event({ id, event: type, execution_id }) {
  return [h("a", { href: href("executions", execution_id) }, type), h("code", id)];
}

function state(delivery) {
  const [status, details, problems] = [h("span"), h("small"), h("div")];

  function show({ status: value, error, tries, next_try_at }) {
    fill(status, badge(value));
    fill(details, error && `${error} `, tries > 0 && `Tries: ${tries}. `, next_try_at && ["Next try: ", time(next_try_at)]);
  }

  const onclick = action(problems, async () => show((await post(`webhook-deliveries/${delivery.id}/resend`)).delivery));
  show(delivery);
  return [h("div.buttons", status, may("admin") && h("button.button", { onclick }, "Resend")), details, problems];
}
