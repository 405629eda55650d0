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
 * @param {T | undefined} chosen
 * @param {(option: T) => void} choose
 */
export function choice(name, options, chosen, choose) {
  const buttons = options.map((option) =>
    button(option.label, () => choose(option), { "aria-pressed": option === chosen }),
  );
  return h("div.row.choice", { role: "group", "aria-label": name }, buttons);
}

/**
 * A title, the cell for a row, and classes: `number` aligns right. On a phone, a row is a block of
 * titled cells, in which `name` and `whole-line` take a line each.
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
    const cells = columns.map(([title, cell, kind = ""]) =>
      h(`td.${kind}`, { "data-title": title || null }, cell(row)),
    );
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

/**
 * @param {string} label
 * @param {import("./dom.js").Attributes} attributes
 */
export function field(label, attributes) {
  return h("label", {}, label, h("input", attributes));
}

/**
 * @param {string} label
 * @param {Record<string, string> | [string, string][]} options The text for each value.
 * @param {import("./dom.js").Attributes} attributes
 */
export function menu(label, options, attributes) {
  const entries = Array.isArray(options) ? options : Object.entries(options);
  const items = entries.map(([value, text]) => h("option", { value }, text));
  return h("label", {}, label, h("select", { "aria-label": label, ...attributes }, items));
}

/**
 * A listener that is given the value of its field.
 * @param {(value: string) => unknown} use
 */
export function withValue(use) {
  return (/** @type {Event & {currentTarget: HTMLInputElement}} */ event) =>
    use(event.currentTarget.value);
}

/**
 * @param {string} text
 * @param {string} part What was typed in a filter.
 */
export function matches(text, part) {
  return text.toLowerCase().includes(part.trim().toLowerCase());
}

/** @type {WeakSet<HTMLFormElement>} */
const submitting = new WeakSet();

/**
 * A form that can't be submitted again while `submit` is under way.
 * @param {(values: Record<string, string>, form: HTMLFormElement) => unknown} submit
 * @param {(Child | Child[])[]} content
 */
export function form(submit, ...content) {
  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    const element = event.currentTarget;
    if (submitting.has(element)) return;
    submitting.add(element);
    const values = [...new FormData(element)].map(([name, value]) => [name, String(value).trim()]);
    try {
      await submit(Object.fromEntries(values), element);
    } finally {
      submitting.delete(element);
    }
  };
  return h("form.stack", { onsubmit, autocomplete: "off" }, ...content);
}

/**
 * Names with their values. One without a value is left out.
 * @param {[string, Child | Child[]][]} entries
 */
export function facts(entries) {
  const known = entries.filter(([, value]) => value);
  const items = known.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)));
  return h("dl.facts", {}, items);
}

/**
 * @param {string} name
 * @param {string} figure
 * @param {string} note
 */
export function tile(name, figure, note) {
  return h(
    "div.card",
    { role: "group", "aria-label": name },
    h("p", {}, name),
    h("p.figure", {}, figure),
    h("p.muted", {}, note),
  );
}
