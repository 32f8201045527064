// What a caller did, and why it was refused.

import { historyChart } from "./chart.js";
import { h } from "./dom.js";
import { count, counted, moment } from "./format.js";
import { spanOf, urlWith } from "./location.js";
import { callerLink, card, link, note, shownName, table, time, withRemark } from "./widgets.js";

const USUAL_ROWS = 50;
const MAX_ROWS = 20_000;

/** @type {Record<string, string>} */
const GATES = {
  disabled: "it is disabled",
  subscription_required: "it has no active, paid subscription",
  unauthenticated: "it had no valid key",
  key_revoked: "its key is revoked",
  key_expired: "its key has expired",
  unavailable: "Valkey was away",
  open_receipts: "it has too many open receipts",
  invalid_call: "the call was malformed",
};

/** @param {Policy} policy @param {string | undefined} name */
export const declaredLimit = (policy, name) => policy.limits?.find((limit) => limit.name === name);

/** In words. @param {Policy} policy @param {ActivityRow} row @returns {Child} */
export function causeOf(policy, { cause = "", detail }) {
  if (!declaredLimit(policy, cause) && Object.hasOwn(GATES, cause)) return detail ?? GATES[cause];
  return ["the limit ", link("limit", cause), detail && [" for ", shownName(detail)]];
}

/** @param {View} view @param {object} subject */
export function askActivity(view, subject) {
  const { fromMs, stepMs } = spanOf(view);
  return view.ask("GetActivity", {
    ...subject,
    fromMs,
    stepMs,
    count: Math.min(Number(view.params.get("rows")) || USUAL_ROWS, MAX_ROWS),
  });
}

/** What to say of a span without refusals. @param {View} view @param {Activity} activity */
export function noRefusals(view, { steps = [] }) {
  const { fromMs, label } = spanOf(view);
  const keptFromMs = Math.min(view.status.activityFromMs || Infinity, view.status.startedAtMs);
  if (steps.some((step) => step.others))
    return "No refusal is on record, but some minutes had too many callers to count each.";
  return keptFromMs > fromMs
    ? `No refusal since ${moment(keptFromMs)}. Nothing is kept from before then.`
    : `No refusal in the last ${label}.`;
}

/** @param {View} view @param {Activity} activity @param {boolean} namesCallers */
export function historyCard(view, activity, namesCallers) {
  const { steps = [], rows = [], truncated } = activity;
  const sum = (/** @type {"allowed" | "refused"} */ kind) =>
    count(steps.reduce((total, step) => total + step[kind], 0));
  const more = rows.length < MAX_ROWS && h("a", { href: urlWith({ rows: `${rows.length * 5}` }) }, "Show earlier ones");
  return card(
    {
      title: "History",
      id: "history",
      tools: h(
        "span.dim",
        {},
        `${sum("allowed")} allowed, ${sum("refused")} refused in the last ${spanOf(view).label}`,
      ),
    },
    historyChart(view, activity, false),
    table(
      rows.toReversed(),
      (row) => JSON.stringify([row.atMs, row.holder, row.keyId, row.cause, row.status]),
      {
        Minute: (row) => time(row.atMs),
        Caller: namesCallers && ((row) => (row.holder ? callerLink(row) : "no holder")),
        Key: (row) => row.keyId && shownName(row.keyId),
        Refused: (row) => row.refused,
        Why: (row) => withRemark(causeOf(view.policy, row), `status ${row.status}`),
        "A request": (row) => link("request", row.requestId),
      },
      noRefusals(view, activity),
    ),
    truncated && note(`These are the latest ${counted(rows.length, "row")}. `, more),
  );
}

/** A ranking from GetTop. @param {View} view @param {ActivityRow[]} callers @param {number} most @param {boolean} namesCauses */
export function refusedTable(view, callers, most, namesCauses) {
  const named = callers.filter((row) => !row.others);
  const others = callers.find((row) => row.others);
  return [
    table(
      named,
      (row) => `${row.holder} ${row.ip}`,
      {
        Caller: callerLink,
        Refused: (row) => row.refused,
        Allowed: (row) => (row.ip ? "" : row.allowed),
        "Mostly by":
          namesCauses &&
          ((row) =>
            causeOf(view.policy, { ...row, detail: declaredLimit(view.policy, row.cause) ? undefined : row.detail })),
      },
      !others?.refused && noRefusals(view, { truncated: false }),
    ),
    named.length === most && note(`These are the first ${most}.`),
    Boolean(others?.refused) &&
      note(`${counted(others?.refused ?? 0, "more refusal")} came in minutes with too many callers to name each.`),
  ];
}
