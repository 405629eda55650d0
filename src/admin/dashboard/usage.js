// The Usage view: what any period cost, by one dimension or two. Its choices are in the address.

/** @import { Page, Query, Report, UsageRow, View } from "./types.js" */
/** @import { Column } from "./parts.js" */
import { ask, explain, Refusal, withQuery } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { cost, count, money } from "./format.js";
import {
  bar,
  button,
  card,
  empty,
  field,
  heading,
  matches,
  menu,
  muted,
  table,
  withValue,
} from "./parts.js";
import { periodControls, stepsOf, unitFor } from "./period.js";
import { coverage, totalTiles } from "./totals.js";

/**
 * Each dimension's title, and what to call the requests that have no name in it.
 * @type {Record<string, [title: string, nameless: string]>}
 */
const DIMENSIONS = {
  client: ["Client", "Not identified"],
  team: ["Team", "No team"],
  user: ["End user", "No user"],
  tag: ["Tag", "No tag"],
  purpose: ["Purpose", "No purpose"],
  model: ["Model", "Reached no model"],
  provider: ["Provider", "Reached no provider"],
  key: ["Provider key", "Reached no provider"],
};
const UNITS = { hour: "Hour", day: "Day", month: "Month" };
/** @type {Record<string, string>} */
const TITLES = {
  ...Object.fromEntries(Object.entries(DIMENSIONS).map(([by, [title]]) => [by, title])),
  ...UNITS,
};
/** The names that stand for many, and that no search finds. */
const STAND_INS = /\((other|unknown)\)$/;
const ROWS_AT_ONCE = 200;

let shownRows = ROWS_AT_ONCE;
let filter = "";

/** @type {View} */
export async function usage(page, { query, isRepeat }) {
  const { by = "client", since = "24h", until } = query;
  const chosen = { by, since, until };
  if (!isRepeat) shownRows = ROWS_AT_ONCE;
  /** @param {Query} change */
  const choose = (change) => page.go("usage", { ...chosen, ...change });
  const controls = [heading("Usage"), periodControls(chosen, choose)];
  try {
    /** @type {{answer: Report}} */
    const { answer: report } = await ask("report", chosen);
    const unit = unitFor(report);
    /** @type {{answer: Report}} */
    const { answer: overTime } = await ask("report", { ...chosen, by: unit });
    return () => [
      ...controls,
      h("div.tiles.four", {}, totalTiles(report.total)),
      ...coverage(report),
      spendChart(overTime, unit, page),
      breakdown(report, chosen, choose, page),
    ];
  } catch (error) {
    if (!(error instanceof Refusal) || error.status !== 400) throw error;
    return () => [...controls, h("p.notice.bad", { role: "alert" }, explain(error))];
  }
}

/**
 * @param {Report} report
 * @param {"hour" | "day" | "month"} unit
 * @param {Page} page
 */
function spendChart(report, unit, page) {
  const spent = new Map(report.rows.map((row) => [row.name, row.cost_usd]));
  const steps = stepsOf(report, unit);
  const values = steps.map((step) => (spent.has(step) ? (spent.get(step) ?? null) : 0));
  return chart(
    {
      title: `Spend per ${unit}, UTC`,
      shape: "bars",
      times: steps.map((step) => step.replace("T", " ").replace("Z", "")),
      series: [{ name: "USD", tone: "good", values }],
      format: money,
      least: values.some(Boolean) ? 0 : 1,
    },
    page.redraw,
  );
}

/**
 * @param {Report} report
 * @param {Query & {by: string}} chosen
 * @param {(change: Query) => unknown} choose
 * @param {Page} page
 */
function breakdown(report, chosen, choose, page) {
  const by = chosen.by.split(",").map((it) => it.trim().toLowerCase());
  /** @param {UsageRow} row */
  const names = (row) => by.map((it) => row[it] ?? "");
  const rows = report.rows.filter((row) => matches(names(row).join(" "), filter));
  const setFilter = withValue((value) => {
    filter = value;
    page.redraw();
  });
  const showMore = () => {
    shownRows *= 4;
    page.redraw();
  };
  const flags = Object.entries(chosen).flatMap(([name, it]) => (it ? `--${name} ${it}` : []));
  const csv = withQuery("api/usage", { ...chosen, format: "csv" });
  return card(
    `By ${by.map((it) => TITLES[it]?.toLowerCase()).join(" and ")}`,
    h("a", { href: csv, download: "" }, "Download CSV"),
    h(
      "div.fields",
      {},
      groupingMenus(by, choose),
      field("Filter by name", { type: "search", value: filter, oninput: setFilter }),
    ),
    rows.length > 0
      ? table(columns(by, report), rows.slice(0, shownRows), (row) => JSON.stringify(names(row)))
      : empty(report.rows.length > 0 ? "No name matches." : "No requests in this period."),
    rows.length > shownRows && button(`Show more of ${count(rows.length)} rows`, showMore),
    by.includes("tag") && muted("A request counts under each of its tags, and once in the total."),
    h("p.muted", {}, "The same in a terminal: ", h("code", {}, `keyweir usage ${flags.join(" ")}`)),
  );
}

/**
 * @param {string[]} by
 * @param {(change: Query) => unknown} choose
 */
function groupingMenus([first = "", second = ""], choose) {
  /**
   * @param {string} one
   * @param {string} other
   */
  const goTogether = (one, other) => one !== other && !(one in UNITS && other in UNITS);
  /**
   * @param {string} one
   * @param {string} other
   */
  const groupBy = (one, other) =>
    choose({ by: other && goTogether(one, other) ? `${one},${other}` : one });
  const seconds = Object.entries(TITLES).filter(([by]) => goTogether(first, by));
  return [
    menu("Group by", TITLES, { value: first, onchange: withValue((it) => groupBy(it, second)) }),
    menu("And by", [["", "Nothing else"], ...seconds], {
      value: second,
      onchange: withValue((it) => groupBy(first, it)),
    }),
  ];
}

/**
 * @param {string[]} by
 * @param {Report} report
 * @returns {Column<UsageRow>[]}
 */
function columns(by, { since, until, total }) {
  /**
   * @param {string} dimension
   * @returns {Column<UsageRow>}
   */
  const nameColumn = (dimension) => [
    TITLES[dimension] ?? dimension,
    (row) => {
      const name = /** @type {string | null} */ (row[dimension]);
      if (name === null) return muted(DIMENSIONS[dimension]?.[1]);
      if (dimension in UNITS || STAND_INS.test(name)) return name;
      return h("a", { href: withQuery("#requests", { [dimension]: name, since, until }) }, name);
    },
    "name",
  ];
  /** @param {UsageRow} row */
  const spend = (row) => [
    cost(row),
    row.unpriced > 0 &&
      row.cost_usd !== null &&
      h("p.muted", {}, `+ ${count(row.unpriced)} unpriced`),
  ];
  return [
    ...by.map(nameColumn),
    ["Requests", (row) => count(row.requests), "number"],
    ["Errors", (row) => count(row.errors), "number"],
    ["Tokens in", (row) => count(row.input_tokens), "number"],
    ["Cached", (row) => count(row.cached_tokens), "number"],
    ["Tokens out", (row) => count(row.output_tokens), "number"],
    ["Spend", spend, "number"],
    [
      "Share of spend",
      (row) => bar("accent", (row.cost_usd ?? 0) / (total.cost_usd || 1)),
      "whole-line",
    ],
  ];
}
