// The pages of an address and of a request.

import { budgetCards, findBudgets } from "./budgets.js";
import { h } from "./dom.js";
import { counted, moment } from "./format.js";
import { askActivity, causeOf, historyCard, noRefusals } from "./history.js";
import { spanOf, urlWith } from "./location.js";
import { askAllActivity, nothingFound } from "./search.js";
import { verdict } from "./verdict.js";
import { card, lead, link, note, shownName, table, time } from "./widgets.js";

const MISSING_ADDRESS = "(no address)";

/** @param {View} view @param {Activity} activity */
async function addressLead(view, activity) {
  const { rows = [], steps = [], truncated } = activity;
  const limitation = h("p", {}, "A holder's allowed calls are kept under its name, not under its address.");
  const holders = [...new Set(rows.toReversed().flatMap(({ holder }) => holder ?? []))];
  const refused = steps.reduce((sum, step) => sum + step.refused, 0);
  const last = rows.at(-1);
  if (last) {
    const names = holders.slice(0, 10).map((holder, index) => [index > 0 && ", ", link("holder", holder)]);
    return lead(
      "unsure",
      [
        `${counted(refused, "call")} from here ${refused === 1 ? "was" : "were"} refused in the last ${spanOf(view).label}, the last at ${moment(last.atMs + last.lastCallMs)}: `,
        causeOf(view.policy, last),
        ".",
      ],
      names.length > 0 &&
        h(
          "p",
          {},
          "Holders that were refused here: ",
          names,
          holders.length > 10 || truncated ? ", and perhaps others." : ".",
        ),
    );
  }
  const [earlier] = (await askAllActivity(view, { ip: view.name })).rows ?? [];
  const hint =
    earlier &&
    h(
      "p",
      {},
      `There was one on ${moment(earlier.atMs)}. `,
      h("a", { href: urlWith({ span: "7d" }) }, "Show seven days"),
    );
  return lead("unsure", noRefusals(view, activity), hint, limitation);
}

/** @param {View} view @returns {Page} */
export function addressPage(view) {
  const found = askActivity(view, { ip: view.name });
  const budgets = found.then(async ({ rows = [] }) => {
    if (view.name === MISSING_ADDRESS)
      return card(
        { title: "Budgets", id: "budgets" },
        note("Their gateway gave no address for these calls, so a limit per ip counts them all as one."),
      );
    const usage = await findBudgets(
      view,
      { ip: view.name.split("/")[0] },
      rows.filter(({ detail }) => detail?.startsWith("ip ")),
    );
    const isRefusing = usage.budgets.some(({ state }) => state?.exceeded && !state.shadow);
    return [isRefusing && verdict(view, "This address", usage), budgetCards(view, usage)];
  });
  return {
    kind: "Address",
    title: view.name,
    hasSpan: true,
    parts: [
      found.then((activity) => addressLead(view, activity)),
      budgets,
      found.then((activity) => historyCard(view, activity, true)),
    ],
  };
}

/** @param {View} view @returns {Page} */
export function requestPage(view) {
  const result = view.ask("GetActivity", { requestId: view.name }).then(({ rows = [], truncated }) => {
    const last = rows.at(-1);
    if (!last) return nothingFound(view.name, "No refused request has this id");
    return [
      lead(
        "bad",
        [
          `This request was refused with ${last.status} on ${moment(last.atMs, true)}: `,
          causeOf(view.policy, last),
          ".",
        ],
        h(
          "p",
          {},
          last.holder ? ["The page of ", link("holder", last.holder)] : ["The page of ", link("address", last.ip)],
          " says how things stand now.",
        ),
      ),
      card(
        { title: rows.length > 1 ? "The refusals with this id" : "The call", id: "calls" },
        table(rows.slice(-100).reverse(), (row) => `${row.atMs}`, {
          Time: (row) => time(row.atMs, true),
          Holder: (row) => link("holder", row.holder),
          Org: (row) => link("org", row.memberOf),
          Key: (row) => row.keyId && shownName(row.keyId),
          Address: (row) => link("address", row.ip),
          Why: (row) => causeOf(view.policy, row),
          "Told to wait until": (row) => (row.untilMs ? time(row.untilMs, true) : ""),
        }),
        (truncated || rows.length > 100) && note("There are more."),
      ),
    ];
  });
  return { kind: "Request", title: view.name, parts: [result] };
}
