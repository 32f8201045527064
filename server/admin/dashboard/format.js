// Numbers and times, in the browser's own time zone.

export const MINUTE_MS = 60_000;
export const HOUR_MS = 60 * MINUTE_MS;
export const DAY_MS = 24 * HOUR_MS;
export const KEPT_MS = 7 * DAY_MS;

export const timeZone = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** @param {number} number */
export const count = (number) => Math.round(number).toLocaleString("en");

/** @param {number} number @param {string} noun */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {string} text */
export const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}${text.endsWith(".") ? "" : "."}`;

/** @param {number} ms @param {boolean} [hasSeconds] */
export const clock = (ms, hasSeconds = false) => new Date(ms).toTimeString().slice(0, hasSeconds ? 8 : 5);

/** With its date. @param {number} ms @param {boolean} [hasSeconds] */
export function moment(ms, hasSeconds = false) {
  const date = new Date(ms);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short", year })} ${clock(ms, hasSeconds)}`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms >= 2 * DAY_MS) return `${Math.round(ms / DAY_MS)} days`;
  if (ms >= 2 * HOUR_MS) return `${Math.round(ms / HOUR_MS)} hours`;
  return ms >= 2 * MINUTE_MS ? `${Math.round(ms / MINUTE_MS)} min` : `${Math.ceil(ms / 1000)} s`;
}

/** @param {number} ms @param {number} nowMs */
export const deadline = (ms, nowMs) => `${moment(ms, ms - nowMs < HOUR_MS)} (in ${duration(Math.max(ms - nowMs, 1))})`;
