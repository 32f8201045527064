// The front page, and that of the replicas.

import { chart, historyChart } from "./chart.js";
import { h } from "./dom.js";
import { latestEvents } from "./events.js";
import { count, counted, duration, sentence } from "./format.js";
import { askActivity, refusedTable } from "./history.js";
import { spanOf } from "./location.js";
import { card, lead, note, table, withRemark } from "./widgets.js";

const RANKED = 10;
const LIVE_SECONDS = 60;
// A longer time between two answers says nothing about any one second of it.
const MAX_SAMPLE_MS = 3000;

/** @type {Status[]} */
let samples = [];

/** @param {Status} status */
export function noteStatus(status) {
  samples = [
    ...samples.filter(({ nowMs }) => nowMs > status.nowMs - (LIVE_SECONDS + 5) * 1000 && nowMs < status.nowMs),
    status,
  ];
}

/** @param {number} nowMs @returns {Bar[]} */
const liveBars = (nowMs) =>
  Array.from({ length: LIVE_SECONDS }, (_, index) => {
    const atMs = nowMs - (LIVE_SECONDS - 1 - index) * 1000;
    const [before, after] = [samples.findLast((each) => each.nowMs < atMs), samples.find((each) => each.nowMs >= atMs)];
    if (!before || !after || after.nowMs - before.nowMs > MAX_SAMPLE_MS || after.startedAtMs !== before.startedAtMs)
      return { atMs, allowed: 0, refused: 0, gap: "not watched, or no answer" };
    const rate = (/** @type {"allowed" | "refused"} */ kind) =>
      ((after[kind] - before[kind]) * 1000) / (after.nowMs - before.nowMs);
    return { atMs, allowed: rate("allowed"), refused: rate("refused") };
  });

/** @param {Status} status */
function alarmsLead({ alarms = [], reloadError }) {
  const [first, ...rest] = alarms.map(sentence);
  return (
    first &&
    lead(
      "bad",
      first,
      rest.map((alarm) => h("p", {}, alarm)),
      reloadError && h("pre", {}, reloadError),
    )
  );
}

/** What changes each second. @param {Status} status */
export function liveCards(status) {
  const bars = liveBars(status.nowMs);
  const now = /** @type {Bar} */ (bars.at(-1));
  const figures = {
    "allowed a second": now.gap ? "–" : count(now.allowed),
    "refused a second": now.gap ? "–" : count(now.refused),
    "live counters": count(status.counters),
    "of the memory cap": `${((100 * status.counterBytes) / status.maxCounterBytes).toFixed(1)}%`,
    "stored keys": count(status.storedKeys),
    [`up, version ${status.version}`]: duration(status.nowMs - status.startedAtMs),
  };
  return [
    alarmsLead(status),
    h(
      "section.card",
      { id: "figures", "data-key": "figures" },
      h(
        "div.figures",
        {},
        Object.entries(figures).map(([label, value]) => h("div", {}, h("b", {}, value), h("span.dim", {}, label))),
      ),
      status.replicas &&
        note(
          `These figures, and the last minute, are this replica's, one of ${status.replicas.length}. The rest is of all.`,
        ),
    ),
    card({ title: "The last minute", id: "live", isHalf: true }, chart(bars, 1000, "calls a second")),
  ];
}

/** @param {View} view @returns {Page} */
export const overviewPage = (view) => ({
  title: "Overview",
  hasSpan: true,
  parts: [
    liveCards(view.status),
    askActivity(view, {}).then((activity) =>
      card(
        { title: `The last ${spanOf(view).label}`, id: "history", isHalf: true },
        historyChart(view, activity, true),
      ),
    ),
    view
      .ask("GetTop", { fromMs: spanOf(view).fromMs, count: RANKED })
      .then(({ callers = [] }) =>
        card({ title: "Most throttled", id: "top" }, refusedTable(view, callers, RANKED, true)),
      ),
    latestEvents(view, {}),
  ],
});

/** @param {View} view @returns {Page} */
export function replicasPage({ status }) {
  const { replicas, policyVersion, version } = status;
  if (!replicas)
    return {
      title: "Replicas",
      parts: [alarmsLead(status) || lead("good", "This is a single server, with its budgets on its own disk.")],
    };
  const compared = (/** @type {string} */ own, /** @type {string} */ ours) =>
    withRemark(own, own !== ours && "differs from this replica's");
  return {
    title: "Replicas",
    parts: [
      alarmsLead(status) || lead("good", `${counted(replicas.length, "replica")} running, and this one has no alarm.`),
      card(
        { title: "As this replica last heard", id: "replicas" },
        table(replicas, ({ name }) => name, {
          Name: ({ name }) => name,
          Version: (each) => compared(each.version, version),
          Policy: (each) => compared(each.policyVersion, policyVersion),
        }),
        note(
          "They hear of each other through Valkey, so while that is away this list is out of date. Each has alarms of its own.",
        ),
      ),
    ],
  };
}
