// The audit trail and notifications, newest first.

import { h } from "./dom.js";
import { count, moment } from "./format.js";
import { urlOf, urlWith } from "./location.js";
import { card, link, note, shownName, table, time, withRemark } from "./widgets.js";

const PAGE_SIZE = 50;
const BRIEF_SIZE = 8;

/** @param {AuditEvent} event */
function changesOf({ before = {}, after = {} }) {
  const names = [...new Set([...Object.keys(before), ...Object.keys(after)])].filter((name) => name !== "stored");
  return names
    .map((name) => `${name}: ${name in before ? `${before[name]} → ` : ""}${after[name] ?? "none"}`)
    .join("; ");
}

/** @param {AuditEvent} event */
const verbOf = ({ before = {}, after = {} }) =>
  before.stored === after.stored ? " changed" : after.stored ? " stored" : " deleted";

/** @param {AuditEvent} event @returns {Child} */
function describe(event) {
  const limit = link("limit", event.limit);
  const counter = Object.entries(event.per ?? {})
    .filter(([name]) => name !== "holder" && name !== "org")
    .map((pair) => pair.join(" "))
    .join(", ");
  const told = (/** @type {Child[]} */ ...words) => withRemark(words, counter && shownName(counter));
  switch (event.type) {
    case "account.changed":
      return event.holder || event.org ? withRemark(["Account", verbOf(event)], changesOf(event)) : "Accounts imported";
    case "key.changed":
      return withRemark(["Key ", shownName(event.keyId ?? ""), verbOf(event)], changesOf(event));
    case "credits.granted":
      return withRemark([`${count(event.amount ?? 0)} granted to `, limit], event.grantId);
    case "budget.reset":
      return withRemark([limit || "Budgets", " reset"], [counter && `${counter}; `, changesOf(event)]);
    case "quota.reached":
      return told(
        `${event.percent}% of `,
        limit,
        ` reached: ${count(event.used ?? 0)} of ${count(event.included ?? 0)}`,
      );
    case "credits.low":
      return told(limit, ` fell to ${count(event.balance ?? 0)}`);
    case "ban.started":
      return told("Banned by ", limit, ` until ${moment(event.untilMs ?? 0)}`);
    default:
      return event.type;
  }
}

/** @param {View} view @param {Record<string, string>} query @param {number} size */
async function eventTable(view, query, size) {
  const { events = [], incomplete } = await view.ask("ListEvents", { ...query, latest: true, pageSize: size + 1 });
  const shown = events.slice(-size).reverse();
  const content = [
    incomplete && h("p.unsure", {}, "The latest may be missing, since Valkey or the disk cannot be used just now."),
    table(
      shown,
      (event) => `${event.id}`,
      {
        Time: (event) => time(event.atMs, true),
        Holder: !query.holder && ((event) => link("holder", event.holder)),
        Org: !query.org && !query.holder && ((event) => link("org", event.org)),
        What: describe,
        By: (event) => event.actor,
      },
      "No event is on record.",
    ),
  ];
  return { content, olderThan: events.length > size ? shown.at(-1)?.id : undefined };
}

/** @param {View} view @param {Record<string, string>} query */
export async function latestEvents(view, query) {
  const { content, olderThan } = await eventTable(view, query, BRIEF_SIZE);
  return card(
    {
      title: "Latest events",
      id: "events",
      tools: Boolean(olderThan) && h("a", { href: urlOf("events", "", query) }, "All events"),
    },
    content,
  );
}

/** @param {View} view @returns {Page} */
export function eventsPage(view) {
  const query = Object.fromEntries([...view.params].filter(([name]) => ["holder", "org", "before"].includes(name)));
  const whose = link("holder", query.holder) || link("org", query.org);
  const list = eventTable(view, query, PAGE_SIZE).then(({ content, olderThan }) =>
    card(
      { title: whose ? ["Of ", whose] : "Of everyone", id: "events" },
      content,
      note(
        olderThan
          ? h("a", { href: urlWith({ before: `${olderThan}` }) }, "Older events")
          : "Events are kept for 400 days, as far as their disk budget allows.",
      ),
    ),
  );
  return { title: "Events", parts: [list] };
}
