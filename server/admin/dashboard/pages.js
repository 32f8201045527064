// Loads the page that the URL names, and keeps it up to date. The last thing asked for wins.

import { askForPage } from "./api.js";
import { holderPage, orgPage } from "./customer.js";
import { byId, h, patch } from "./dom.js";
import { eventsPage } from "./events.js";
import { explainPage } from "./explain.js";
import { clock, timeZone } from "./format.js";
import { limitPage, limitsPage } from "./limits.js";
import { currentLocation, SPANS, spanOf, urlWith } from "./location.js";
import { overviewPage, replicasPage } from "./overview.js";
import { searchPage } from "./search.js";
import { addressPage, requestPage } from "./tracing.js";
import { failure, lead, note } from "./widgets.js";

const REFRESH_MS = 5000;
const LONG_TITLE = 60;

/** @type {Map<string, (view: View) => Page>} */
const LISTS = new Map(
  Object.entries({
    "": overviewPage,
    limits: limitsPage,
    events: eventsPage,
    replicas: replicasPage,
    try: explainPage,
    search: searchPage,
  }),
);
/** @type {Map<string, (view: View) => Page>} */
const NAMED = new Map(
  Object.entries({ holder: holderPage, org: orgPage, address: addressPage, request: requestPage, limit: limitPage }),
);

let loading = new AbortController();
let shown = "";
export let loadedAtMs = 0;
let dueAtMs = 0;

/** @param {View} view */
const spanChoice = (view) =>
  h(
    "select",
    {
      id: "span",
      "aria-label": "Time span",
      "data-key": spanOf(view).key,
      onchange: (event) => location.assign(urlWith({ span: /** @type {HTMLSelectElement} */ (event.target).value })),
    },
    SPANS.map(({ key, label }) => h("option", { value: key, selected: key === spanOf(view).key }, `Last ${label}`)),
  );

/** @param {View} view @param {Page} page @param {string} freshness */
const heading = (view, { kind, title, hasSpan }, freshness) =>
  h(
    "div.heading.row.spread",
    {},
    h(
      "div",
      {},
      kind && h("div.dim", {}, kind),
      h(title.length > LONG_TITLE ? "h1.long" : "h1", { tabindex: -1 }, h("bdi", {}, title)),
    ),
    h(
      "div.row",
      {},
      h("span.dim", { id: "freshness" }, `${freshness} · times in ${timeZone}`),
      hasSpan && spanChoice(view),
    ),
  );

export function clearPage() {
  loading.abort();
  shown = "";
  dueAtMs = 0;
  byId("page").replaceChildren();
}

/** @param {Status} status @param {Policy} policy */
export async function loadPage(status, policy) {
  loading.abort();
  loading = new AbortController();
  dueAtMs = Infinity;
  const { signal } = loading;
  const { page: kind, name, params } = currentLocation();
  const view = { name, params, status, policy, ask: askForPage(signal) };
  const page = (name ? NAMED : LISTS).get(kind)?.(view) ?? {
    title: "No such page",
    parts: [lead("unsure", "The dashboard has no page at this address.")],
  };
  const root = byId("page");
  const place = JSON.stringify([location.hash, history.state?.query]);
  if (place !== shown) {
    const wasOnSpan = document.activeElement?.id === "span";
    const isFirst = !shown;
    root.replaceChildren(
      h("div.slot", {}, heading(view, page, "Loading")),
      ...page.parts.map((_, index) => h("div.slot", {}, !index && note("Loading…"))),
    );
    document.title = `${page.title} · ration`;
    if (!isFirst) (wasOnSpan ? byId("span") : root.querySelector("h1"))?.focus({ preventScroll: false });
    shown = place;
  }
  const [top, ...slots] = /** @type {[Element, ...Element[]]} */ ([...root.children]);
  const failures = new Set();
  const showPart = async (/** @type {Element} */ slot, /** @type {number} */ index) => {
    const content = await Promise.resolve(page.parts[index]).catch(
      (error) => !failures.has(`${error}`) && failures.add(`${error}`) && failure(error),
    );
    if (!signal.aborted) patch(slot, content);
  };
  await Promise.all(slots.map(showPart));
  if (signal.aborted) return;
  loadedAtMs = status.nowMs;
  patch(top, heading(view, page, `As of ${clock(status.nowMs, true)}`));
  dueAtMs = page.isStatic ? Infinity : Date.now() + REFRESH_MS;
}

export const isPageDue = () => Date.now() >= dueAtMs;
