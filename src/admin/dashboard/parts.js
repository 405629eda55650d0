// The parts that several views use.

/** @import { Child } from "./dom.js" */
import { h } from "./dom.js";

/** @typedef {"accent" | "second" | "good" | "warn" | "bad" | "plain"} Tone */

/**
 * @param {Child} title
 * @param {Child} aside What goes at the other end of the title's line.
 * @param {(Child | Child[])[]} content
 */
export function card(title, aside, ...content) {
  const head = h("div.row.spread", {}, h("h2", {}, title), aside);
  return h("section.card.stack", {}, head, ...content);
}

/**
 * @param {string} title
 * @param {Child[]} controls
 */
export function heading(title, ...controls) {
  return h("div.row.spread", {}, h("h1", {}, title), h("div.row", {}, controls));
}

/** @param {Child[]} advice */
export function empty(...advice) {
  return h("p.empty", {}, advice);
}

/** @param {Child} text */
export function muted(text) {
  return h("span.muted", {}, text);
}

/**
 * @param {Tone} tone
 * @param {string} text
 */
export function badge(tone, text) {
  return h(`span.badge.${tone}`, {}, text);
}

/**
 * @param {Tone} tone
 * @param {number} share From 0 to 1. The figures beside it say the same to a screen reader.
 */
export function bar(tone, share) {
  const width = `${Math.min(Math.max(share, 0), 1) * 100}%`;
  return h(`svg.bar.${tone}`, { "aria-hidden": true }, h("rect", { width, height: "100%", rx: 3 }));
}

/**
 * @param {string} text
 * @param {() => unknown} onclick
 * @param {import("./dom.js").Attributes} attributes
 */
export function button(text, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, text);
}

/**
 * Buttons of which one is pressed.
 * @template {{label: string}} T
 * @param {string} name
 * @param {readonly T[]} options
 * @param {T} chosen
 * @param {(option: T) => void} choose
 */
export function choice(name, options, chosen, choose) {
  const buttons = options.map((option) =>
    button(option.label, () => choose(option), { "aria-pressed": option === chosen }),
  );
  return h("div.row.choice", { role: "group", "aria-label": name }, buttons);
}

/**
 * A title, the cell for a row, and classes: `number` aligns right, and a phone leaves out `wide`.
 * @template T
 * @typedef {[title: string, cell: (row: T) => Child | Child[], classes?: string]} Column
 */

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @param {(row: T) => string} [id] Keeps a row's elements with it when rows move.
 * @param {(row: T) => Child} [details] What to show under a row, if anything.
 */
export function table(columns, rows, id, details) {
  const titles = columns.map(([title, , kind = ""]) => h(`th.${kind}`, { scope: "col" }, title));
  const body = rows.flatMap((row) => {
    const cells = columns.map(([, cell, kind = ""]) => h(`td.${kind}`, {}, cell(row)));
    const more = details?.(row);
    const under = more && h("td", { colspan: columns.length }, more);
    return [
      h("tr", { id: id?.(row) }, cells),
      under && h("tr.details", { id: `${id?.(row)}-details` }, under),
    ];
  });
  const head = h("thead", {}, h("tr", {}, titles));
  return h("div.scroll", {}, h("table", {}, head, h("tbody", {}, body)));
}
