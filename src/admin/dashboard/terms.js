// What keys and teams have in common: their terms as columns and as a form, and changing them.

/** @import { Child } from "./dom.js" */
/** @import { Column } from "./parts.js" */
/** @import { Holder, Page, UsageRow } from "./types.js" */
import { ask, explain } from "./api.js";
import { h } from "./dom.js";
import { counted, date, money } from "./format.js";
import { badge, bar, button, field, form, menu, muted } from "./parts.js";

const PERIODS = { month: "a month", week: "a week", day: "a day", total: "in total" };
const CLASSES = { "": "Default", interactive: "Interactive", normal: "Normal", batch: "Batch" };
/** The limits that a form has. A change leaves the others as they are. */
const LIMITS = {
  rpm: "Requests / minute",
  rph: "Requests / hour",
  rpd: "Requests / day",
  tpm: "Tokens / minute",
  tpd: "Tokens / day",
  max_concurrent: "Calls at once",
};

/** @typedef {Record<string, string>} Values What a form holds, by the name of each field. */

/**
 * Says that a spent budget turns calls away, and until when.
 * @param {Holder} holder
 */
export function refusal({ refused }) {
  if (!refused) return null;
  const whose = refused.by === "team" ? "The team's budget" : "Its budget";
  const until = refused.until ? `until ${date(refused.until)}` : "until it is raised";
  return [badge("bad", "Refused"), h("p.muted", {}, `${whose} is spent, ${until}`)];
}

/**
 * Notes how many of each one's calls had no price this month, as its spend leaves those out.
 * @param {Holder[]} holders
 * @param {"client" | "team"} by
 */
export async function noteUnpriced(holders, by) {
  const since = new Date().toISOString().slice(0, 7);
  // Keys must stay in reach while the ledger can't be read.
  /** @type {{answer: UsageRow[]}} */
  const { answer } = await ask("usage", { by, since }).catch(() => ({ answer: [] }));
  const counts = new Map(answer.map((row) => [row.name, row.unpriced]));
  for (const holder of holders) holder.unpriced = counts.get(holder.name);
}

/** @type {Column<Holder>[]} */
export const TERM_COLUMNS = [
  ["Spent", spent],
  ["Models", ({ models }) => (models ? models.join(", ") || "None" : muted("All"))],
  ["Limits", (holder) => limits(holder) || muted("None")],
  ["Last used", ({ last_used }) => (last_used ? date(last_used) : muted("Never"))],
];

/** @param {Holder} holder */
function spent({ spent_usd, budget, unpriced }) {
  if (!budget && unpriced) {
    const calls = `${counted(unpriced, "call")} this month had no price`;
    return [spent_usd > 0 ? money(spent_usd) : "Unpriced", h("p.muted", {}, calls)];
  }
  if (!budget) return [money(spent_usd), h("p.muted", {}, "this month")];
  const share = budget.usd > 0 ? spent_usd / budget.usd : 1;
  return [
    money(spent_usd),
    h("p.muted", {}, ` of ${money(budget.usd)} ${PERIODS[budget.per]}`),
    bar(share < 0.85 ? "accent" : share < 1 ? "warn" : "bad", share),
  ];
}

/** @param {Holder} holder */
function limits(holder) {
  const set = Object.entries(holder.limits).filter(([, value]) => value !== null);
  return set.map(([name, value]) => `${name} ${value?.toLocaleString("en")}`).join(" · ");
}

/**
 * What a form shows of a key's or a team's terms.
 * @param {Holder} holder
 * @returns {Values}
 */
export function termValues(holder) {
  const limits = Object.keys(LIMITS).map((name) => [name, `${holder.limits[name] ?? ""}`]);
  return {
    ...Object.fromEntries(limits),
    class: holder.class ?? "",
    models: holder.models?.join(", ") ?? "",
    usd: `${holder.budget?.usd ?? ""}`,
    per: holder.budget?.per ?? "month",
  };
}

/** @param {Values} values */
export function termFields(values) {
  const number = { type: "number", min: 1, placeholder: "No limit" };
  return [
    menu("Class", CLASSES, { name: "class", value: values.class }),
    field("Models", { name: "models", value: values.models, placeholder: "All, or: groq/*" }),
    field("Budget in USD", { name: "usd", value: values.usd, ...number, min: 0, step: "any" }),
    menu("Budget period", PERIODS, { name: "per", value: values.per }),
    ...Object.entries(LIMITS).map(([name, label]) =>
      field(label, { name, value: values[name], ...number }),
    ),
  ];
}

/**
 * The fields of a request for what differs from `before`. A field that was emptied becomes null,
 * which removes it. The rest is left out, so a change that was made elsewhere meanwhile stays.
 * @param {Values} values
 * @param {Values} before
 */
export function changedTerms(values, before) {
  /**
   * @param {string} name
   * @param {(text: string) => unknown} read
   */
  const changed = (name, read = String) => {
    const text = values[name] ?? "";
    if (text === (before[name] ?? "")) return undefined;
    return text ? read(text) : null;
  };
  const budget = () => ({ usd: Number(values.usd), per: values.per });
  return {
    team: changed("team"),
    expires: changed("expires"),
    class: changed("class"),
    models: changed("models", (text) => text.match(/[^\s,]+/g)),
    limits: Object.fromEntries(Object.keys(LIMITS).map((name) => [name, changed(name, Number)])),
    budget: values.usd && values.per !== before.per ? budget() : changed("usd", budget),
  };
}

/** A form that posts a change, and shows why it was refused. */
export class ChangeForm {
  problem = "";

  /**
   * @param {Page} page
   * @param {string} action The text of its button.
   * @param {(values: Values) => Promise<string | undefined>} change May give the id to focus after it.
   * @param {Child[]} fields
   * @param {() => void} [cancel]
   */
  draw(page, action, change, fields, cancel) {
    /** @type {Parameters<typeof form>[0]} */
    const submit = async (values, element) => {
      let focusId;
      try {
        focusId = await change(values);
        this.problem = "";
        element.reset();
      } catch (error) {
        this.problem = explain(error);
      }
      await page.refresh();
      if (focusId) document.getElementById(focusId)?.focus();
    };
    return form(
      submit,
      h("div.fields", {}, fields),
      h(
        "div.row",
        {},
        h("button.primary", { type: "submit" }, action),
        cancel && button("Cancel", cancel),
        h("p.problem", { role: "alert" }, this.problem),
      ),
    );
  }
}

/** The form that is open under one row of a table, if any is. */
export class RowEditor {
  /** @type {{id: string, before: Values, form: ChangeForm} | null} */
  open = null;

  /**
   * The button that opens the form, and that has the focus again once it closes.
   * @param {Page} page
   * @param {string} action
   * @param {string} name Of the row.
   * @param {Values} before
   */
  opener(page, action, name, before) {
    const id = `${action}-${name}`;
    const toggle = () => {
      this.open = this.open?.id === id ? null : { id, before, form: new ChangeForm() };
      page.redraw();
    };
    const isOpen = this.open?.id === id;
    return button(action, toggle, {
      id,
      "aria-label": `${action} ${name}`,
      "aria-expanded": isOpen,
    });
  }

  /**
   * The form for that action on that row, if it is the open one.
   * @param {Page} page
   * @param {[action: string, name: string, confirmation: string]} which
   * @param {(values: Values, before: Values) => Promise<string | undefined>} change
   * @param {(before: Values) => Child[]} fields
   */
  draw(page, [action, name, confirmation], change, fields) {
    const { open } = this;
    if (open?.id !== `${action}-${name}`) return null;
    const cancel = () => {
      this.open = null;
      document.getElementById(open.id)?.focus();
      page.redraw();
    };
    /** @param {Values} values */
    const changeAndClose = async (values) => {
      const focusId = await change(values, open.before);
      this.open = null;
      return focusId ?? open.id;
    };
    const drawn = open.form.draw(page, confirmation, changeAndClose, fields(open.before), cancel);
    return h(
      "div",
      { id: `form-${open.id}`, role: "group", "aria-label": `${action} ${name}` },
      drawn,
    );
  }
}
