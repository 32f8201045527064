// The policy's limits, and the page of one.

import { h } from "./dom.js";
import { count, moment } from "./format.js";
import { declaredLimit, refusedTable } from "./history.js";
import { spanOf } from "./location.js";
import { callerLink, card, lead, link, meter, note, shownName, table, time, withRemark } from "./widgets.js";

const RANKED = 25;
const MAX_LISTED_LIMITS = 1000;
const MAX_POLICY_LETTERS = 200_000;

/** @param {DeclaredLimit[]} limits */
const limitTable = (limits) =>
  table(limits, ({ name }) => name, {
    Limit: ({ name, shadow }) => withRemark(link("limit", name), shadow && "shadow: refuses nobody"),
    Rate: ({ rate, unit, algorithm }) =>
      withRemark(
        [
          rate ?? (algorithm === "prepaid" ? "a balance" : "as the descriptor says"),
          unit !== "requests" && ` of ${unit}`,
        ],
        algorithm.replace("_", " "),
      ),
    Per: ({ per }) => per?.join(", ") ?? "descriptor",
    "Applies to": ({ routes, conditional }) => [routes?.join(", ") ?? "any route", conditional && ", with conditions"],
  });

/** @param {View} view @returns {Page} */
export function limitsPage({ policy: { limits = [], source = "", file, version }, status }) {
  return {
    title: "Limits",
    parts: [
      card(
        {
          title: "In force",
          id: "limits",
          tools: h("span.dim", {}, `version ${version}, loaded ${moment(status.policyLoadedAtMs)}`),
        },
        limitTable(limits.slice(0, MAX_LISTED_LIMITS)),
        limits.length > MAX_LISTED_LIMITS &&
          note(
            `These are the first ${count(MAX_LISTED_LIMITS)} of ${count(limits.length)}. Look up any other by its name.`,
          ),
        note("Plans and overrides may give a caller other numbers."),
      ),
      source &&
        card(
          { title: "The policy", id: "policy", tools: h("span.dim", {}, "To change it, edit ", shownName(file)) },
          h("pre", {}, source.slice(0, MAX_POLICY_LETTERS)),
          source.length > MAX_POLICY_LETTERS && note(`This is only the first ${count(MAX_POLICY_LETTERS)} characters.`),
        ),
    ],
  };
}

/** @param {ActivityRow[]} callers @param {boolean} isShadow */
function nearestCard(callers, isShadow) {
  const named = callers.filter((row) => !row.others);
  return card(
    {
      title: isShadow ? "Whom it would have refused, and who is nearest" : "Nearest to it",
      id: "nearest",
      isHalf: !isShadow,
    },
    table(
      named,
      (row) => `${row.holder} ${row.ip} ${row.detail}`,
      {
        Caller: (row) => withRemark(callerLink(row), row.detail && shownName(row.detail)),
        "Most used": ({ usedPercent = 0 }) => [`${usedPercent}%`, meter(usedPercent / 100, usedPercent >= 100)],
        When: (row) => time(row.atMs),
        "Would have refused": isShadow && ((row) => row.refused),
      },
      "No allowed call on record in this time found it half used.",
    ),
    named.length === RANKED && note(`These are the first ${RANKED}.`),
    named.length < callers.length && note("Some minutes had too many such callers to name each."),
  );
}

/** @param {View} view @returns {Page} */
export function limitPage(view) {
  const limit = declaredLimit(view.policy, view.name);
  const query = { limit: view.name, fromMs: spanOf(view).fromMs, count: RANKED };
  return {
    kind: "Limit",
    title: view.name,
    hasSpan: true,
    parts: [
      limit
        ? card({ title: "As declared", id: "limits" }, limitTable([limit]))
        : lead("unsure", "The policy in force has no limit with this name."),
      view
        .ask("GetNearest", query)
        .then(
          ({ callers = [] }) =>
            (limit || callers.length > 0) &&
            nearestCard(callers, Boolean(limit?.shadow) || callers.some((row) => row.refused)),
        ),
      view
        .ask("GetTop", query)
        .then(
          ({ callers = [] }) =>
            ((limit && !limit.shadow) || callers.length > 0) &&
            card({ title: "Refused by it", id: "top", isHalf: true }, refusedTable(view, callers, RANKED, false)),
        ),
    ],
  };
}
