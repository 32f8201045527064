// The pieces that pages are made of.

import { flatten, h } from "./dom.js";
import { count, moment, sentence } from "./format.js";
import { urlOf } from "./location.js";

const MAX_SHOWN_NAME = 90;

/** A caller's text, which must not turn the words around it right to left. @param {string} text */
export function shownName(text) {
  const letters = [...text];
  const isCut = letters.length > MAX_SHOWN_NAME;
  const shown = isCut ? `${letters.slice(0, MAX_SHOWN_NAME - 20).join("")}…${letters.slice(-19).join("")}` : text;
  return h(/\S{24}/.test(text) ? "bdi.long-name" : "bdi", { title: isCut ? text : undefined }, shown);
}

/** @param {string} page @param {string | undefined} name */
export const link = (page, name) => name && h("a", { href: urlOf(page, name) }, shownName(name));

/** @param {ActivityRow} row */
export const callerLink = (row) => (row.holder ? link("holder", row.holder) : link("address", row.ip));

/** @param {number} ms @param {boolean} [hasSeconds] */
export const time = (ms, hasSeconds) => h("time", { datetime: new Date(ms).toISOString() }, moment(ms, hasSeconds));

/** @param {Child[]} children */
export const note = (...children) => h("p.dim", {}, children);

/** @param {Child} main @param {Child} remark */
export const withRemark = (main, remark) => [main, flatten(remark).length > 0 && h("span.dim", {}, remark)];

/** @param {{title: Child, id: string, isHalf?: boolean, tools?: Child}} options @param {Child[]} children */
export const card = ({ title, id, isHalf, tools }, ...children) =>
  h(
    `section.card.${isHalf ? "half" : ""}`,
    { id, "data-key": id },
    h("div.row.spread", {}, h("h2", {}, title), h("div.row", {}, tools)),
    children,
  );

/** A page's answer in one sentence. @param {Tone} tone @param {Child} words @param {Child[]} more */
export const lead = (tone, words, ...more) => h(`section.card.lead.${tone}`, {}, h("p.sentence", {}, words), more);

/** @param {unknown} error */
export const failure = (error) =>
  lead("bad", "This part cannot be shown.", h("p", {}, sentence(error instanceof Error ? error.message : `${error}`)));

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => string} keyOf
 * @param {Record<string, false | ((item: T) => Child | number)>} columns One that is empty throughout is left out.
 * @param {Child} [whenEmpty]
 */
export function table(items, keyOf, columns, whenEmpty) {
  if (!items.length) return whenEmpty && note(whenEmpty);
  const filled = Object.entries(columns)
    .map(([label, cellOf]) => ({ label, cells: cellOf ? items.map((item) => cellOf(item)) : [] }))
    .filter(({ cells }) => cells.some((cell) => typeof cell === "number" || flatten(cell).length))
    .map((column) => ({ ...column, kind: column.cells.some((cell) => typeof cell === "number") ? "number" : "" }));
  const row = (/** @type {T} */ item, /** @type {number} */ index) =>
    h(
      "tr",
      { "data-key": keyOf(item) },
      filled.map(({ label, cells, kind }) => {
        const cell = cells[index];
        const content = typeof cell === "number" ? [count(cell)] : flatten(cell);
        return h(`td.${kind}`, { "data-label": label, "data-key": label }, content.length > 0 && h("div", {}, content));
      }),
    );
  return h(
    filled.length > 3 ? "table.stacked" : "table",
    {},
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        filled.map(({ label, kind }) => h(`th.${kind}`, { scope: "col" }, label)),
      ),
    ),
    h("tbody", {}, items.map(row)),
  );
}

/** @param {number} share From 0 to 1. @param {boolean} isBad */
export const meter = (share, isBad) =>
  h(
    `svg.meter.${isBad ? "bad" : ""}`,
    { "aria-hidden": "true" },
    h("rect", { width: `${Math.min(share, 1) * 100}%`, height: "100%" }),
  );

/** @param {string} label @param {string} name @param {Record<string, string | boolean | undefined>} [attributes] */
export const field = (label, name, attributes = {}) =>
  h("label", {}, label, h("input", { name, autocomplete: "off", spellcheck: "false", ...attributes }));

/** @param {string} label @param {string} name @param {[value: string, text: string][]} options @param {string} [chosen] */
export const choice = (label, name, options, chosen) =>
  h(
    "label",
    {},
    label,
    h(
      "select",
      { name },
      options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
    ),
  );
