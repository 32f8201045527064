// "Try a call": what the server would answer now, without charging anything.

import { h, valuesOf } from "./dom.js";
import { count, duration } from "./format.js";
import { urlOf } from "./location.js";
import { card, field, lead, link, note, shownName, table, withRemark } from "./widgets.js";

const FIELDS = {
  holder: "Holder",
  keyId: "Key's name",
  org: "Org",
  plan: "Plan",
  subscription: "Subscription",
  ip: "Address",
  method: "Method",
  path: "Path",
  host: "Host",
  cost: "Cost, as tokens=800",
  attributes: "Attributes, as model=large, region=eu",
};

/** @param {string} text */
function pairsOf(text) {
  const pairs = text.split(",").map((pair) => pair.split(/=(.*)/s, 2).map((part) => part.trim()));
  if (pairs.some((pair) => pair.length < 2))
    throw new Error(`write ${text} as NAME=VALUE, with commas between several`);
  return Object.fromEntries(pairs);
}

/** @param {View} view @param {[string, string][]} given */
async function explain(view, given) {
  const call = Object.fromEntries(
    given.map(([name, value]) => [name, name === "cost" || name === "attributes" ? pairsOf(value) : value]),
  );
  const { caller, decision, limits = [] } = await view.ask("Explain", call);
  const isAllowed = decision.outcome === "ALLOWED";
  const wait = decision.retryAfterMs > 0 && ` It could pass in ${duration(decision.retryAfterMs)}.`;
  return [
    lead(
      isAllowed ? "good" : "bad",
      isAllowed
        ? "This call would be allowed."
        : [`This call would be refused with ${decision.status}: ${decision.reason}.`, wait],
      h("p", {}, "The caller is ", shownName(caller), ". Nothing was charged."),
      decision.degraded && h("p", {}, "Valkey is away, so this is one replica's estimate."),
    ),
    card(
      { title: "Each limit", id: "limits" },
      table(limits, ({ limit }) => limit, {
        Limit: ({ limit }) => link("limit", limit),
        Result: ({ state, skipped }) =>
          skipped
            ? h("span.dim", {}, `skipped: ${skipped}`)
            : state?.exceeded
              ? h("b.bad", {}, state.shadow ? "would refuse (shadow)" : "refuses")
              : "has room",
        Counter: ({ counter }) => counter && shownName(counter),
        Cost: ({ state, cost }) => state && cost,
        Left: ({ state }) => state && `${count(state.remaining)} of ${count(state.limit)}`,
        Rate: ({ rate, source, algorithm }) => algorithm !== "prepaid" && withRemark(rate, source && `from ${source}`),
      }),
    ),
  ];
}

/** @param {View} view @returns {Page} */
export function explainPage(view) {
  const given = [...view.params].filter(([name]) => Object.hasOwn(FIELDS, name));
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const filled = Object.entries(valuesOf(event.target)).filter(([, value]) => value);
    location.hash = urlOf("try", "", { ...Object.fromEntries(filled), go: "1" });
    dispatchEvent(new Event("changed"));
  };
  const form = h(
    "form",
    { onsubmit, "data-key": JSON.stringify(given) },
    h(
      "div.fields",
      {},
      Object.entries(FIELDS).map(([name, label]) => field(label, name, { value: view.params.get(name) ?? undefined })),
    ),
    h("button.primary", { type: "submit" }, "Try it"),
  );
  return {
    title: "Try a call",
    parts: [
      (given.length > 0 || view.params.has("go")) && explain(view, given),
      card(
        { title: "The call", id: "call" },
        note("Give what the gateway would send. Any name is taken, even one that has never called."),
        form,
      ),
    ],
  };
}
