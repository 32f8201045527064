// The pages of a holder and of an org.

import { createKeyButton, overrideButton, planButton, revokeButton } from "./actions.js";
import { ifMissing } from "./api.js";
import { budgetCards, findBudgets } from "./budgets.js";
import { h } from "./dom.js";
import { latestEvents } from "./events.js";
import { deadline, moment, sentence } from "./format.js";
import { askActivity, causeOf, historyCard } from "./history.js";
import { spanOf, urlOf, urlWith } from "./location.js";
import { findTraces, nothingFound } from "./search.js";
import { verdict } from "./verdict.js";
import { card, lead, link, note, shownName, table, time, withRemark } from "./widgets.js";

const MEMBERS_PER_PAGE = 50;
const ANY_MEMBER = "(any member)";

/** @type {Record<string, string>} */
const SOURCES = {
  stored: "admin API",
  file: "policy file",
  default_plan: "default plan",
};

/** @param {View} view @param {Subject} subject @param {AccountView | undefined} record @param {Call} given @param {AccountView} [org] */
function termsCard(view, subject, record, given, org) {
  const own = (record?.values ?? []).filter(({ field }) => !field.startsWith("keys.") && field !== "as_of");
  const inherited = (org?.values ?? [])
    .filter(
      ({ field }) => field !== "as_of" && !(field === "plan" && own.some(({ source }) => source.startsWith("org "))),
    )
    .map((value) => ({ ...value, field: `its org's ${value.field}` }));
  const fromCall = Object.entries({ org: given.org, plan: given.plan, subscription: given.subscription }).flatMap(
    ([field, value]) => (value ? [{ field, value, source: "its last call" }] : []),
  );
  /** @type {NonNullable<AccountView["values"]>} */
  const values = [...own.filter(({ source }) => source !== "default_plan" || !given.plan), ...fromCall, ...inherited];
  return card(
    {
      title: "Plan and subscription",
      id: "terms",
      isHalf: true,
      tools: planButton(view, subject, record?.account?.plan),
    },
    table(
      values,
      ({ field, source }) => `${field} ${source}`,
      {
        Field: ({ field }) => field.replace("limits.", "override of ").replace(/(paid|billing)_/, "$1 "),
        Value: ({ field, value, hides }) =>
          withRemark(
            field === "org"
              ? link("org", value)
              : /(paid_until|billing_anchor)$/.test(field)
                ? time(Date.parse(value))
                : shownName(value),
            hides && `in place of the file's ${hides}`,
          ),
        From: ({ source }) => SOURCES[source] ?? source,
      },
      "No plan or subscription is on record.",
    ),
    !record && note("It has no record, and is known only from its calls or events."),
    record?.notes?.map((text) => note(sentence(text))),
  );
}

/** @param {Key} key @param {number} nowMs */
const endOf = ({ revoked, disabled, expires }, nowMs) =>
  revoked ? "revoked" : disabled ? "disabled" : expires && Date.parse(expires) <= nowMs ? "expired" : "";

/** @param {View} view @param {Key[]} keys */
const keysCard = (view, keys) =>
  card(
    { title: "Keys", id: "keys", isHalf: true, tools: createKeyButton(view, view.name) },
    table(
      keys,
      ({ id, created, prefix }) => `${id} ${created} ${prefix}`,
      {
        Key: ({ id = "", prefix }) => withRemark(shownName(id), prefix && `${prefix}…`),
        State: (key) =>
          withRemark(
            endOf(key, view.status.nowMs) ? h("span.bad", {}, endOf(key, view.status.nowMs)) : "works",
            key.expires && !key.revoked && `until ${moment(Date.parse(key.expires))}`,
          ),
        Made: ({ created }) => created && time(Date.parse(created)),
        "Last used": ({ lastUsed }) => (lastUsed ? time(Date.parse(lastUsed)) : "no use on record"),
        Action: ({ id, revoked }) => id && !revoked && revokeButton(view, view.name, id),
      },
      "ration has no key of this holder's. Its gateway may check keys by itself.",
    ),
  );

/** @param {View} view @param {string} org @param {Activity} activity @param {number} most */
function spendingCard(view, org, { members = [], steps = [] }, most) {
  const limits = [...new Set(members.flatMap(({ spent = {} }) => Object.keys(spent)))].sort();
  const spent = limits.map((limit) => [
    `Spent of ${limit}`,
    (/** @type {Member} */ member) => member.spent?.[limit] ?? 0,
  ]);
  return card(
    {
      title: ["Who spent the budgets of ", link("org", org)],
      id: "spending",
      tools: h("span.dim", {}, `in the last ${spanOf(view).label}`),
    },
    table(
      members.slice(0, most),
      ({ holder }) => holder,
      {
        Holder: ({ holder }) => link("holder", holder),
        ...Object.fromEntries(spent),
        Allowed: (/** @type {Member} */ { allowed }) => allowed,
        Refused: (/** @type {Member} */ { refused }) => refused,
      },
      "No call of its members is on record in this time. A longer span may have some.",
    ),
    members.length > most && note(`These are the ${most} who spent most.`),
    steps.some((step) => step.others) &&
      note("Some minutes had too many callers to count each, so spending may be missing here."),
  );
}

/** @param {View} view @param {Subject} subject */
async function findCustomer(view, subject) {
  const [record, activity] = await Promise.all([
    view.ask(subject.kind === "org" ? "GetOrg" : "GetHolder", { name: subject.name }).catch(ifMissing),
    askActivity(view, { [subject.kind]: subject.name }),
  ]);
  const traces = activity.last ? { last: activity.last } : await findTraces(view, subject);
  return record || traces ? { record, activity, last: traces?.last } : undefined;
}

/** Its counter belongs to no account, so only its refusals tell of it. @param {View} view @param {Activity} activity */
function descriptorLead(view, { rows = [] }) {
  const refusal = rows.at(-1);
  const { nowMs } = view.status;
  return refusal?.untilMs && refusal.untilMs > nowMs
    ? lead("bad", [
        "This descriptor was last refused by ",
        causeOf(view.policy, refusal),
        `, whose window ends ${deadline(refusal.untilMs, nowMs)}.`,
      ])
    : lead("unsure", "This is one of Envoy's descriptors. Only its history is known here, not what it has left.");
}

/** @param {View} view @returns {Page} */
export function holderPage(view) {
  const { name } = view;
  /** @type {Subject} */
  const subject = { kind: "holder", name };
  const found = findCustomer(view, subject);
  const standing = found.then(async (customer) => {
    if (!customer) return nothingFound(name, "No holder has this name");
    const { record, activity, last } = customer;
    if (last?.isDescriptor) return descriptorLead(view, activity);
    const given = { holder: name, plan: last?.plan, org: last?.org, subscription: last?.subscription };
    const [explanation, usage, keys] = await Promise.all([
      view.ask("Explain", given),
      findBudgets(view, { holder: name }, activity.rows ?? []),
      record ? view.ask("ListKeys", { name }).then(({ keys = [] }) => keys) : [],
    ]);
    const { org } = explanation.decision;
    const [orgRecord, orgActivity] = org
      ? await Promise.all([view.ask("GetOrg", { name: org }).catch(ifMissing), askActivity(view, { org })])
      : [];
    const hasOnlyDeadKeys = keys.length > 0 && keys.every((key) => endOf(key, view.status.nowMs));
    return [
      verdict(view, shownName(name), { explanation, budgets: usage.budgets, hasOnlyDeadKeys }),
      termsCard(view, subject, record, given, orgRecord),
      keysCard(view, keys),
      budgetCards(view, usage, [
        h("a", { href: urlOf("try", "", JSON.parse(JSON.stringify(given))) }, "Try a call"),
        overrideButton(view, subject),
      ]),
      org && orgActivity?.members?.some(({ spent }) => spent) && spendingCard(view, org, orgActivity, 5),
    ];
  });
  return {
    kind: "Holder",
    title: name,
    hasSpan: true,
    parts: [
      standing,
      found.then((customer) => customer && historyCard(view, customer.activity, false)),
      found.then((customer) =>
        customer && !customer.last?.isDescriptor ? latestEvents(view, { holder: name }) : undefined,
      ),
    ],
  };
}

/** @param {View} view @param {boolean} hasRecord */
async function membersCard(view, hasRecord) {
  const pageToken = view.params.get("after") ?? "";
  const { accounts = [], nextPageToken } = hasRecord
    ? await view.ask("ListHolders", { org: view.name, pageSize: MEMBERS_PER_PAGE, pageToken })
    : {};
  return card(
    { title: "Members on record", id: "members", isHalf: true },
    table(
      accounts,
      ({ name }) => name,
      {
        Holder: ({ name }) => link("holder", name),
        "Its own plan": ({ plan }) => plan,
        "Its own subscription": ({ subscription }) => subscription,
      },
      "None. A gateway may name members in its calls.",
    ),
    nextPageToken && note(h("a", { href: urlWith({ after: nextPageToken }) }, "More members")),
  );
}

/** @param {View} view @returns {Page} */
export function orgPage(view) {
  const { name } = view;
  /** @type {Subject} */
  const subject = { kind: "org", name };
  const found = findCustomer(view, subject);
  const standing = found.then(async (customer) => {
    if (!customer) return nothingFound(name, "No org has this name");
    const { record, activity, last } = customer;
    // With no record, a member's plan sizes the org's budgets.
    const given = record ? {} : { plan: last?.plan, subscription: last?.subscription };
    const [explanation, usage, members] = await Promise.all([
      view.ask("Explain", { holder: ANY_MEMBER, org: name, ...given }),
      findBudgets(
        view,
        { org: name, ...given },
        (activity.rows ?? []).filter(({ detail }) => detail?.startsWith("org ")),
      ),
      membersCard(view, Boolean(record)),
    ]);
    return [
      verdict(view, ["A member of ", shownName(name)], { explanation, budgets: usage.budgets, isOrg: true }),
      termsCard(view, subject, record, given),
      members,
      budgetCards(view, usage, record && overrideButton(view, subject)),
      spendingCard(view, name, activity, MEMBERS_PER_PAGE),
    ];
  });
  return {
    kind: "Org",
    title: name,
    hasSpan: true,
    parts: [
      standing,
      found.then((customer) => customer && historyCard(view, customer.activity, true)),
      found.then((customer) => customer && latestEvents(view, { org: name })),
    ],
  };
}
