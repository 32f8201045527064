// A caller's budgets, billing periods, balances and slots.

import { grantButton, resetButton } from "./actions.js";
import { ifMissing } from "./api.js";
import { h } from "./dom.js";
import { count, DAY_MS, deadline, duration, sentence } from "./format.js";
import { declaredLimit } from "./history.js";
import { card, link, meter, note, shownName, table, time, withRemark } from "./widgets.js";

const MAX_TRACED_COUNTERS = 8;

/** @param {Budget} budget */
export const keyOf = ({ limit, counter }) => `${limit} ${counter}`;

/**
 * A call that leads to the counter with this description, such as "holder alice, path.id 7".
 * @param {DeclaredLimit} limit @param {string} counter @param {Call} base
 */
function callFor(limit, counter, base) {
  const pairs = counter
    .split(/, (?=(?:key|org|ip|host|route|path\.\S+|attributes\.\S+) )/)
    .map((part) => part.split(/ (.*)/s));
  const values = new Map(pairs.map(([name = "", value = ""]) => [name, value === "(none)" ? "" : value]));
  /** @type {Call} */
  const call = { ...base, attributes: {} };
  for (const [name, value] of values) {
    if (name === "key") call.keyId = value;
    if (name === "ip") call.ip = value.split("/")[0];
    if (name === "host") call.host = value;
    if (name.startsWith("attributes."))
      call.attributes = { ...call.attributes, [name.slice("attributes.".length)]: value };
  }
  const names = [...values.keys()].filter((name) => name.startsWith("path.")).map((name) => name.slice("path.".length));
  const isItsRoute = (/** @type {string} */ each) =>
    !values.has("route") || each.replace(/\/:[^/]+/g, "/*") === values.get("route");
  const route = limit.routes?.find((each) => isItsRoute(each) && names.every((name) => each.includes(`/:${name}`)));
  if (!route) return call;
  const [path = "", methods = "GET"] = route.split(/ +/).reverse();
  const fill = (/** @type {string} */ _, /** @type {string} */ name) =>
    encodeURIComponent(values.get(`path.${name}`) ?? "any");
  return {
    ...call,
    method: methods.split(/\W/)[0] || "GET",
    path: path.replace(/(?<=\/):([^/]+)/g, fill).replace(/\*+/g, "any"),
  };
}

/**
 * Counters are named by a hash. Those per address, path or attribute are found from the refusals that name them.
 * @param {View} view @param {Call} caller @param {ActivityRow[]} refusals
 * @returns {Promise<{budgets: FoundBudget[], notes: string[]}>}
 */
export async function findBudgets(view, caller, refusals) {
  const { budgets = [], notes = [] } = await view.ask("GetUsage", { caller });
  const found = new Map(
    budgets.map((budget) => {
      const limit = declaredLimit(view.policy, budget.limit);
      return [keyOf(budget), { ...budget, caller: limit ? callFor(limit, budget.counter ?? "", caller) : caller }];
    }),
  );
  const unlisted = refusals
    .toReversed()
    .filter(({ cause, detail }) => detail && declaredLimit(view.policy, cause) && !found.has(`${cause} ${detail}`));
  const distinct = [...new Map(unlisted.map((row) => [`${row.cause} ${row.detail}`, row])).values()];
  const traced = distinct.slice(0, MAX_TRACED_COUNTERS).map(async ({ cause, detail = "", holder }) => {
    const call = callFor(
      /** @type {DeclaredLimit} */ (declaredLimit(view.policy, cause)),
      detail,
      caller.holder ? caller : { holder },
    );
    const usage = await view.ask("GetUsage", { caller: call, limit: cause }).catch(ifMissing);
    return (usage?.budgets ?? [])
      .filter(({ counter }) => counter === detail)
      .map((budget) => ({ ...budget, caller: call }));
  });
  const extra = (await Promise.all(traced)).flat();
  const hasMore = extra.length < distinct.length;
  return {
    budgets: [...found.values(), ...extra],
    notes: [...notes, ...(hasMore ? ["more counters have refused it; the history names them"] : [])],
  };
}

/** @param {Budget} budget */
const limitCell = ({ limit, state }) => withRemark(link("limit", limit), state?.shadow && "shadow: refuses nobody");

/** @param {Budget} budget */
function counterCell({ counter = "", sharedBy }) {
  const [, page, name] = /^(org|ip) ([^,]+)$/.exec(counter) ?? [];
  return withRemark(
    page ? [`${page} `, link(page === "ip" ? "address" : page, name)] : shownName(counter),
    sharedBy && `shared by ${sharedBy}, as memory is short`,
  );
}

/** @param {Budget} budget */
const useCell = ({ used, state }) =>
  state && [`${count(used)} of ${count(state.limit)}`, meter(used / Math.max(state.limit, 1), state.exceeded)];

/** @param {Budget} budget */
const numbersCell = ({ rate, unit, source }) =>
  withRemark(
    rate?.replace(/^\d+/, (digits) => `${count(Number(digits))}${unit === "requests" ? "" : ` ${unit}`}`),
    `from ${source}`,
  );

/** The call as Reset takes it, if the counter can be reset. @param {View} view @param {FoundBudget} budget */
function resettable(view, budget) {
  const { per = [] } = declaredLimit(view.policy, budget.limit) ?? {};
  const { holder, keyId, org, plan, subscription, ...values } = budget.caller;
  const [, owner] = /^org (.*?)(?:, (?:ip|host|route|path\.\S+|attributes\.\S+) |$)/s.exec(budget.counter ?? "") ?? [];
  if (!(budget.used || budget.bannedUntilMs) || budget.sharedBy) return false;
  if (per.includes("holder") || per.includes("key")) return resetButton(view, budget);
  if (per.includes("org")) return owner && resetButton(view, { ...budget, caller: { ...values, org: owner } });
  return resetButton(view, { ...budget, caller: values });
}

/** @param {FoundBudget} budget */
function unrecorded({ fromMs, toMs, used, state, overage }) {
  const included = state?.limit ?? 0;
  const beyond = overage === "allow" ? Math.max(used - included, 0) : 0;
  return { fromMs, toMs, used, prepaid: 0, included, unlimited: false, overage: beyond };
}

/** @param {View} view @param {FoundBudget[]} budgets */
function periodCard(view, budgets) {
  const billed = budgets.filter(
    ({ recorded, overage, fromMs, toMs }) => recorded || overage || toMs - fromMs >= 28 * DAY_MS,
  );
  const periods = billed.map((budget) => ({
    budget,
    ...(budget.recorded ?? unrecorded(budget)),
  }));
  return (
    periods.length > 0 &&
    card(
      { title: "Billing period", id: "periods" },
      table(periods, ({ budget }) => keyOf(budget), {
        Limit: ({ budget }) => withRemark(link("limit", budget.limit), shownName(budget.counter ?? "")),
        Period: ({ fromMs, toMs }) =>
          withRemark([time(fromMs), " to ", time(toMs)], `${duration(toMs - view.status.nowMs)} left`),
        Included: ({ included, unlimited }) => (unlimited ? "unlimited" : included),
        Used: ({ used }) => used,
        "From credit": ({ budget, prepaid }) => budget.recorded && prepaid,
        Overage: ({ overage }) => overage,
        "Past the quota": ({ budget: { overage }, unlimited }) =>
          !unlimited &&
          (overage === "allow" ? "allowed" : overage ? ["paid from ", link("limit", overage)] : "refused"),
      }),
    )
  );
}

/** @param {View} view @param {FoundBudget[]} balances */
function balanceCard(view, balances) {
  const grant = (/** @type {FoundBudget} */ { limit, counter = "", caller }) =>
    grantButton(
      view,
      counter.startsWith("org ")
        ? { kind: "org", name: counter.slice("org ".length) }
        : { kind: "holder", name: caller.holder ?? "" },
      limit,
    );
  return (
    balances.length > 0 &&
    card(
      { title: "Balance", id: "balances" },
      table(balances, keyOf, {
        Limit: limitCell,
        Whose: counterCell,
        Balance: ({ balance = 0, unit }) => h(balance > 0 ? "b" : "b.bad", {}, `${count(balance)} ${unit}`),
        "Spent in all": ({ used }) => used,
        Action: grant,
      }),
    )
  );
}

/** @param {View} view @param {{budgets: FoundBudget[], notes: string[]}} found @param {Child} [tools] */
export function budgetCards(view, { budgets, notes }, tools) {
  const of = (/** @type {(algorithm: string) => boolean} */ test) =>
    budgets.filter(({ algorithm, state }) => state && test(algorithm));
  const slots = of((algorithm) => algorithm === "concurrency");
  const { nowMs } = view.status;
  const unfound = notes.map((text) =>
    text.replace(
      /^to find the counter of (.*), give (?:an? |the )?(.*)$/s,
      "$1 has a counter for each $2, shown here once it has refused",
    ),
  );
  return [
    card(
      { title: "Budgets", id: "budgets", tools },
      table(
        of((algorithm) => algorithm !== "concurrency" && algorithm !== "prepaid"),
        keyOf,
        {
          Limit: limitCell,
          Counter: counterCell,
          Used: useCell,
          "Whole in": ({ used, state, bannedUntilMs }) =>
            bannedUntilMs
              ? h("span.bad", {}, `banned until ${deadline(bannedUntilMs, nowMs)}`)
              : used > 0 && duration(state?.resetMs ?? 0),
          Rate: numbersCell,
          Action: (budget) => resettable(view, budget),
        },
        "No limit with a rate has a counter to show.",
      ),
      unfound.map((text) => (text.includes("estimates") ? h("p.unsure", {}, sentence(text)) : note(`${text}.`))),
    ),
    periodCard(view, budgets),
    balanceCard(
      view,
      of((algorithm) => algorithm === "prepaid"),
    ),
    slots.length > 0 &&
      card(
        { title: "Slots in use", id: "slots" },
        table(slots, keyOf, {
          Limit: limitCell,
          Counter: counterCell,
          "In use": useCell,
          From: ({ source }) => source,
          Action: (budget) => resettable(view, budget),
        }),
      ),
  ];
}
