// From what a ticket gives to its page. The text may be an API key, so it never goes into the URL.

import { ifMissing } from "./api.js";
import { h } from "./dom.js";
import { KEPT_MS } from "./format.js";
import { declaredLimit } from "./history.js";
import { urlOf } from "./location.js";
import { card, lead, link, shownName, table } from "./widgets.js";

/** In all the time that is kept. @param {View} view @param {object} subject */
export const askAllActivity = (view, subject) =>
  view.ask("GetActivity", { ...subject, fromMs: view.status.nowMs - KEPT_MS, stepMs: KEPT_MS, count: 1 });

/** Of an account with no record: its last call, or at least an event. @param {View} view @param {Subject} subject */
export async function findTraces(view, { kind, name }) {
  const [{ last }, { events }] = await Promise.all([
    askAllActivity(view, { [kind]: name }),
    view.ask("ListEvents", { [kind]: name, pageSize: 1 }),
  ]);
  return last || events ? { last } : undefined;
}

/** @param {string} text @param {string} claim */
export const nothingFound = (text, claim) =>
  lead(
    "unsure",
    ["Nothing found for ", shownName(text), "."],
    h("p", {}, `${claim}, in the records or in the calls that are kept. Names must match exactly, in case too.`),
    h(
      "p",
      {},
      "Calls are kept for seven days at most. In a minute with very many callers, some are not kept by name. Request ids are kept only for refusals, and only for some of a flood.",
    ),
  );

/** @param {View} view @param {Subject} subject */
const exists = async (view, subject) =>
  (await view.ask(subject.kind === "org" ? "GetOrg" : "GetHolder", { name: subject.name }).catch(ifMissing)) ??
  (await findTraces(view, subject));

/** @param {View} view @param {string} text */
async function findMatches(view, text) {
  const [holder, org, request, address, key] = await Promise.all([
    exists(view, { kind: "holder", name: text }),
    exists(view, { kind: "org", name: text }),
    view.ask("GetActivity", { requestId: text }),
    view.ask("GetActivity", { ip: text, fromMs: view.status.nowMs }).catch(ifMissing),
    view.ask("Explain", { apiKey: text }).catch(ifMissing),
  ]);
  const candidates = { holder, org, request: request.rows, address, limit: declaredLimit(view.policy, text) };
  const matches = Object.entries(candidates).flatMap(([page, found]) => (found ? [{ page, name: text }] : []));
  return key?.decision.holder ? [{ page: "holder", name: key.decision.holder }] : matches;
}

/** @param {View} view @returns {Page} */
export function searchPage(view) {
  const text = history.state?.query ?? "";
  if (!text)
    return {
      title: "Look up",
      parts: [lead("unsure", "Type a holder, an org, an address, a request id or an API key above.")],
    };
  const result = findMatches(view, text).then((matches) => {
    const [only, second] = matches;
    if (!only)
      return nothingFound(
        text.startsWith("rk_") ? `${text.slice(0, 7)}…` : text,
        "It is no holder, org, address, limit, refused request or working key",
      );
    if (!second && history.state?.query === text) location.replace(urlOf(only.page, only.name));
    return card(
      { title: "Found", id: "matches" },
      table(matches, ({ page }) => page, { Kind: ({ page }) => page, Name: ({ page, name }) => link(page, name) }),
    );
  });
  return { title: "Look up", isStatic: true, parts: [result] };
}
