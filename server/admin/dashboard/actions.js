// What support can change. The server checks the role again, and writes the audit trail.

import { ask, ifMissing } from "./api.js";
import { actionButton } from "./dialog.js";
import { h } from "./dom.js";
import { count, DAY_MS, HOUR_MS, moment } from "./format.js";
import { choice, field, shownName } from "./widgets.js";

/** @param {string[]} names @returns {[string, string][]} */
const optionsOf = (names) => names.map((name) => [name, name]);

/** @param {Subject} subject @param {object} fields @param {string} done */
async function setAccount({ kind, name }, fields, done) {
  const { unchanged, notes = [] } = await ask(kind === "org" ? "SetOrg" : "SetHolder", { name, ...fields });
  return [unchanged ? "It was like this already." : done, notes.map((note) => h("span.dim", {}, ` ${note}.`))];
}

/** Those whose counters are the subject's own. @param {View} view @param {Subject} subject */
const ownLimits = (view, { kind }) =>
  (view.policy.limits ?? []).filter(
    ({ per = [] }) => per.includes("holder") || per.includes("key") || (kind === "org" && per.includes("org")),
  );

/** @param {View} view @param {FoundBudget} budget */
export function resetButton(view, { limit, counter = "", caller, bannedUntilMs, algorithm }) {
  const isSlots = algorithm === "concurrency";
  return actionButton(
    view,
    {
      label: bannedUntilMs ? "Lift ban" : isSlots ? "Free slots" : "Reset",
      roles: ["support"],
      title: `${bannedUntilMs ? "Lift the ban of" : "Reset"} ${limit}`,
      effect: [
        "The budget of ",
        shownName(counter),
        " becomes whole",
        bannedUntilMs > 0 && ", and its ban ends",
        ". Recorded usage stays.",
      ],
      run: async () =>
        (await ask("Reset", { caller, limit })).budgets
          ? "It is reset."
          : "There was no such budget, so nothing changed.",
    },
    true,
  );
}

/** An override is replaced and lapses whole, which would change what the customer is charged. @param {Subject} subject @param {string} limit @param {number} nowMs */
async function refuseToDropOverage({ kind, name }, limit, nowMs) {
  const record = await ask(kind === "org" ? "GetOrg" : "GetHolder", { name }).catch(ifMissing);
  const { overage, until } = record?.account?.limits?.[limit] ?? {};
  if (overage && !(until && Date.parse(until) <= nowMs))
    throw new Error(
      `its override of ${limit} has the overage ${overage}, which this one would end. Use \`ration ${kind} set\``,
    );
}

/** @param {View} view @param {Subject} subject */
export function overrideButton(view, subject) {
  const limits = ownLimits(view, subject).filter(({ algorithm }) => algorithm !== "prepaid");
  const lengths = /** @type {const} */ ([
    [HOUR_MS, "1 hour"],
    [DAY_MS, "1 day"],
    [7 * DAY_MS, "7 days"],
    [30 * DAY_MS, "30 days"],
  ]);
  return (
    limits.length > 0 &&
    actionButton(view, {
      label: "Give an override",
      roles: ["support", "billing"],
      title: "Give an override that expires",
      effect: [
        shownName(subject.name),
        " gets these numbers in place of its plan's, until the time is up. Any override that it has of that limit is gone for good.",
      ],
      fields: () => [
        choice(
          "Limit",
          "limit",
          limits.map(({ name, rate }) => [name, `${name} (${rate})`]),
        ),
        field("Rate, or number of slots", "rate", { required: true, placeholder: "600/minute" }),
        choice(
          "For",
          "length",
          lengths.map(([ms, label]) => [`${ms}`, label]),
          `${DAY_MS}`,
        ),
      ],
      run: async ({ limit = "", rate = "", length }) => {
        const { nowMs } = await ask("GetStatus");
        await refuseToDropOverage(subject, limit, nowMs);
        const untilMs = nowMs + Number(length);
        const isSlots =
          /^\d+$/.test(rate) && limits.some(({ name, algorithm }) => name === limit && algorithm === "concurrency");
        const override = { [isSlots ? "concurrent" : "rate"]: rate, until: new Date(untilMs).toISOString() };
        return setAccount(subject, { limits: { [limit]: override } }, `It holds until ${moment(untilMs)}.`);
      },
    })
  );
}

/** @param {View} view @param {Subject} subject @param {string | undefined} current */
export const planButton = (view, subject, current) =>
  view.policy.plans &&
  actionButton(view, {
    label: "Change plan",
    roles: ["billing"],
    title: "Change the plan",
    effect: ["It applies to the next call of ", shownName(subject.name), ". Your billing system may set it again."],
    fields: () => choice("Plan", "plan", optionsOf(view.policy.plans ?? []), current),
    run: ({ plan }) => setAccount(subject, { plan }, `The plan is now ${plan}.`),
  });

/** @param {View} view @param {Subject} subject @param {string} limit */
export const grantButton = (view, { kind, name }, limit) =>
  actionButton(
    view,
    {
      label: "Grant credit",
      roles: ["billing"],
      title: `Grant credit to ${limit}`,
      effect: [
        `It goes to the ${kind} `,
        shownName(name),
        ". A negative amount takes credit away. Each reference counts once.",
      ],
      fields: () => [
        field("Amount", "amount", { required: true, pattern: "-?[0-9]+", title: "A whole number, in digits alone" }),
        field("Reference, such as a ticket", "id", {
          required: true,
          value: `support-${crypto.getRandomValues(new Uint32Array(1))[0]}`,
        }),
      ],
      run: async ({ amount, id }) => {
        const { balance, repeated } = await ask("Grant", { [kind]: name, limit, amount, id });
        return `${repeated ? "That reference was granted before, so nothing changed. " : ""}The balance is ${count(balance)}.`;
      },
    },
    true,
  );

/** @param {View} view @param {string} holder */
export const createKeyButton = (view, holder) =>
  actionButton(view, {
    label: "Create a key",
    roles: ["billing"],
    title: "Create a key",
    effect: ["It lets its user call as ", shownName(holder), "."],
    fields: () => field("Its name", "id", { required: true, placeholder: "production" }),
    run: async ({ id }) => [
      "Copy it now. It is not kept, and cannot be shown again: ",
      h("code", {}, (await ask("CreateKey", { holder, id })).apiKey),
    ],
  });

/** @param {View} view @param {string} holder @param {string} id */
export const revokeButton = (view, holder, id) =>
  actionButton(
    view,
    {
      label: "Revoke",
      roles: ["billing"],
      title: `Revoke the key ${id}`,
      effect: ["Calls of ", shownName(holder), " with this key are refused from now on. This cannot be undone."],
      run: () => ask("RevokeKey", { holder, id }).then(() => "It is revoked."),
    },
    true,
  );
