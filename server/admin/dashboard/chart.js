// Allowed and refused calls over time. It never draws a zero for a time that it knows nothing of.

import { h } from "./dom.js";
import { clock, count, DAY_MS, duration, MINUTE_MS, moment } from "./format.js";
import { spanOf } from "./location.js";
import { note, table } from "./widgets.js";

/** @param {Bar} bar */
function describe(bar) {
  const calls = `${bar.isPartial ? "at least " : ""}${count(bar.allowed)} allowed, ${count(bar.refused)} refused`;
  return bar.gap && !bar.allowed && !bar.refused ? bar.gap : [calls, bar.gap].filter(Boolean).join("; in part, ");
}

/** @param {Bar[]} bars @param {number} stepMs @param {string} label */
export function chart(bars, stepMs, label) {
  const highest = Math.max(2, ...bars.map((bar) => bar.allowed + bar.refused));
  const grain = 2 * 10 ** Math.floor(Math.log10(highest / 2));
  const most = Math.ceil(highest / grain) * grain;
  const hasSeconds = stepMs < MINUTE_MS;
  const when = (/** @type {Bar} */ bar) =>
    stepMs * bars.length >= DAY_MS / 4 ? moment(bar.atMs) : clock(bar.atMs, hasSeconds);
  // One call still shows beside a million.
  const heightOf = (/** @type {number} */ calls) => (calls ? Math.max((100 * calls) / most, 1.5) : 0);
  const columns = bars.map((bar, x) => {
    const [allowed, refused] = [heightOf(bar.allowed), heightOf(bar.refused)];
    return h(
      "g",
      {},
      h("title", {}, `${moment(bar.atMs, hasSeconds)}: ${describe(bar)}`),
      h(bar.gap ? "rect.gap" : "rect.hover", { x, width: 1, height: 100 }),
      h("rect.allowed", { x: x + 0.1, width: 0.8, y: 100 - allowed, height: allowed }),
      h("rect.refused", { x: x + 0.1, width: 0.8, y: Math.max(100 - allowed - refused, 0), height: refused }),
    );
  });
  const gaps = [...new Set(bars.map((bar) => bar.gap).filter(Boolean))];
  return [
    h(
      "div.chart",
      {},
      h(
        "div.scale.dim",
        {},
        [most, most / 2, 0].map((value) => h("span", {}, value.toLocaleString("en", { notation: "compact" }))),
      ),
      h(
        "svg",
        { viewBox: `0 0 ${bars.length} 100`, preserveAspectRatio: "none", role: "img", "aria-label": label },
        columns,
      ),
      h(
        "div.times.dim",
        {},
        [bars[0], bars[bars.length >> 1], bars.at(-1)].map((bar) => bar && h("span", {}, when(bar))),
      ),
    ),
    note(
      h("span.allowed", {}, "■ allowed "),
      h("span.refused", {}, " ■ refused"),
      ` · ${label}`,
      gaps.length > 0 && ` · Grey: ${gaps.join("; ")}`,
    ),
  ];
}

/** A summary from GetActivity. @param {View} view @param {Activity} activity @param {boolean} isOfAll */
export function historyChart(view, { steps = [], outages = [] }, isOfAll) {
  const { status } = view;
  const { fromMs, stepMs } = spanOf(view);
  const byTime = new Map(steps.map((step) => [step.atMs, step]));
  const keptFromMs = Math.min(status.activityFromMs || status.startedAtMs, status.startedAtMs);
  const bars = Array.from({ length: Math.floor((status.nowMs - fromMs) / stepMs) + 1 }, (_, index) => {
    const atMs = fromMs + index * stepMs;
    const step = byTime.get(atMs);
    const wasDown = outages.some((outage) => outage.fromMs < atMs + stepMs && outage.toMs > atMs);
    const lacksAllowed =
      !isOfAll && atMs < status.allowedActivityFromMs && status.allowedActivityFromMs > status.activityFromMs;
    const gap = wasDown
      ? "this server was down, or idle before a crash"
      : atMs + stepMs <= keptFromMs
        ? "nothing is kept from this time"
        : lacksAllowed
          ? "only refusals are kept from this time"
          : undefined;
    return { atMs, allowed: step?.allowed ?? 0, refused: step?.refused ?? 0, gap, isPartial: step?.others };
  });
  const busy = bars.filter((bar) => bar.allowed || bar.refused).reverse();
  return [
    chart(bars, stepMs, `calls in each ${stepMs === MINUTE_MS ? "minute" : duration(stepMs)}`),
    bars.some((bar) => bar.isPartial) &&
      note("Some minutes had too many callers to count each, so calls may be missing here."),
    busy.length > 0 &&
      h(
        "details",
        {},
        h("summary", {}, "As a table"),
        table(busy, (bar) => `${bar.atMs}`, {
          From: (bar) => moment(bar.atMs),
          Allowed: (bar) => bar.allowed,
          Refused: (bar) => bar.refused,
        }),
      ),
  ];
}
