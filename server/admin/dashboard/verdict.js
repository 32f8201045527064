// Whether a customer can call now, and if not, why and until when.

import { keyOf } from "./budgets.js";
import { h } from "./dom.js";
import { deadline } from "./format.js";
import { declaredLimit } from "./history.js";
import { lead, link, shownName } from "./widgets.js";

/** @param {Budget} budget */
const refuses = ({ state }) => Boolean(state?.exceeded && !state.shadow);

/** @param {Budget} budget @param {number} nowMs @param {boolean} isWaitExact @returns {Child} */
function whyAndUntil({ limit, counter = "", algorithm, state, bannedUntilMs, overage, rate }, nowMs, isWaitExact) {
  const name = [link("limit", limit), !/^holder [^,]*$/.test(counter) && [" for ", shownName(counter)]];
  if (algorithm === "prepaid") return ["the balance ", name, " is used up, until credit is granted"];
  if (bannedUntilMs) return ["it is banned by ", name, ` until ${deadline(bannedUntilMs, nowMs)}`];
  if (!state?.limit && !overage) return ["the limit ", name, ` is ${rate}, until its plan or an override changes that`];
  if (algorithm === "concurrency") return ["all slots of ", name, " are in use, until one of its requests ends"];
  const isExact = isWaitExact || algorithm === "fixed_window";
  return [
    "the limit ",
    name,
    ` is used up until ${deadline(nowMs + (state?.resetMs ?? 0), nowMs)}${isExact ? "" : " at the latest"}`,
  ];
}

/**
 * @param {View} view @param {Child} who
 * @param {{explanation?: Explanation, budgets: Budget[], hasOnlyDeadKeys?: boolean, isOrg?: boolean}} facts
 */
export function verdict({ policy, status }, who, { explanation, budgets, hasOnlyDeadKeys, isOrg }) {
  const { decision, limits = [] } = explanation ?? {};
  const nowMs = decision?.decidedAtMs ?? status.nowMs;
  const doubt = decision?.degraded && h("p", {}, "Valkey is away, so this is one replica's estimate.");
  if (decision?.outcome === "UNAVAILABLE") return lead("bad", [who, ` cannot call now: ${decision.reason}.`]);
  if (decision && decision.outcome !== "ALLOWED" && !limits.some((budget) => budget.state))
    return lead(
      "bad",
      [who, ` cannot call now, because ${decision.reason}.`],
      h("p", {}, "That lasts until its account changes. Waiting does not help."),
      doubt,
    );

  // The call that was explained had no address, key or path, so only these counters are the true ones.
  const meetsEveryCall = (/** @type {Budget} */ { limit }) => {
    const { per = [], conditional, routes } = declaredLimit(policy, limit) ?? {};
    return (
      !conditional &&
      !routes &&
      per.every((part) => part === "org" || part === "global" || (part === "holder" && !isOrg))
    );
  };
  const total = limits.filter((budget) => refuses(budget) && meetsEveryCall(budget));
  const partial = budgets.filter((budget) => refuses(budget) && !total.some((each) => keyOf(each) === keyOf(budget)));
  const lasts = (/** @type {Budget} */ { algorithm, state }) =>
    algorithm === "prepaid" || !state?.limit ? Number.MAX_VALUE : state.resetMs;
  const [first, ...rest] = [...total.sort((a, b) => lasts(b) - lasts(a)), ...partial];
  const also = rest
    .slice(0, 5)
    .map((budget) => h("p", {}, "Also, ", whyAndUntil(budget, nowMs, total.includes(budget)), "."));
  const quota = total.find(({ overage }) => overage && overage === first?.limit);
  if (first && quota)
    return lead(
      "bad",
      [
        who,
        " cannot call now: ",
        link("limit", quota.limit),
        " and the balance ",
        link("limit", first.limit),
        ` are both used up, until credit is granted or ${deadline(quota.toMs, nowMs)}.`,
      ],
      doubt,
    );
  if (first && total.length)
    return lead("bad", [who, " cannot call now: ", whyAndUntil(first, nowMs, true), "."], also, doubt);
  if (hasOnlyDeadKeys)
    return lead(
      "bad",
      [who, " cannot call with a key: each is revoked, expired or disabled, so it needs a new one."],
      doubt,
    );
  if (first) {
    const routes = declaredLimit(policy, first.limit)?.routes;
    return lead(
      "unsure",
      [who, " can call now, except where ", whyAndUntil(first, nowMs, false), "."],
      routes && h("p", {}, `That covers ${routes.join(", ")}.`),
      also,
      doubt,
    );
  }
  return lead(doubt ? "unsure" : "good", [who, doubt ? " can probably call now." : " can call now."], doubt);
}
