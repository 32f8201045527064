// Each view is in the URL's fragment: #/PAGE/NAME?PARAMS.

import { DAY_MS, HOUR_MS, MINUTE_MS } from "./format.js";

export const SPANS = [
  { key: "15m", label: "15 minutes", ms: 15 * MINUTE_MS, stepMs: MINUTE_MS },
  { key: "1h", label: "hour", ms: HOUR_MS, stepMs: MINUTE_MS },
  { key: "6h", label: "6 hours", ms: 6 * HOUR_MS, stepMs: 5 * MINUTE_MS },
  { key: "1d", label: "day", ms: DAY_MS, stepMs: 15 * MINUTE_MS },
  { key: "7d", label: "7 days", ms: 7 * DAY_MS, stepMs: 2 * HOUR_MS },
];

export function currentLocation() {
  const [path = "", query] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/);
  const [page = "", ...rest] = path.split("/");
  // Unlike decodeURIComponent, this takes a stray percent sign.
  const name = new URLSearchParams(`=${rest.join("/").replace(/[+&]/g, encodeURIComponent)}`).get("") ?? "";
  return { page, name, params: new URLSearchParams(query) };
}

/** It keeps the time span. @param {string} page @param {string} [name] @param {Record<string, string>} [params] */
export function urlOf(page, name = "", params = {}) {
  const span = currentLocation().params.get("span");
  const query = new URLSearchParams({ ...(span && { span }), ...params }).toString();
  return `#/${page}${name && `/${encodeURIComponent(name)}`}${query && `?${query}`}`;
}

/** This view with other parameters. @param {Record<string, string>} changes */
export function urlWith(changes) {
  const { page, name, params } = currentLocation();
  return urlOf(page, name, { ...Object.fromEntries(params), ...changes });
}

/** Whole steps, of which the last is still running. @param {Pick<View, "params" | "status">} view */
export function spanOf({ params, status }) {
  const span = SPANS.find(({ key }) => key === params.get("span")) ?? /** @type {(typeof SPANS)[0]} */ (SPANS[1]);
  return { ...span, fromMs: Math.floor((status.nowMs - span.ms) / span.stepMs) * span.stepMs };
}
