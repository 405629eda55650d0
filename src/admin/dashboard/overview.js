// The Overview: traffic over time, the queue, and whatever needs an operator.

/** @import { Page, Point, Provider, Report, Status, View, Wait, Waiting } from "./types.js" */
/** @import { Column } from "./parts.js" */
import { ask } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { clock, count, date, money, span, wait } from "./format.js";
import { card, choice, empty, heading, muted, table, tile } from "./parts.js";
import { allHolds, outageNotes, providerState } from "./providers.js";
import { coverage, totalTiles } from "./totals.js";

const RANGES = /** @type {const} */ ([
  { label: "2 min", since: "2m", step: 2 },
  { label: "Hour", since: "1h", step: 60 },
  { label: "Day", since: "24h", step: 1800 },
  { label: "30 days", since: "30d", step: 43_200 },
]);
const MOST_HOLDS = 5;
const MOST_WAITS = 20;

/** @type {View} */
export async function overview(page, { query }) {
  const range = RANGES.find(({ since }) => since === query.since) ?? RANGES[0];
  const { since, step } = range;
  /** @type {[{answer: Point[]}, {answer: Report}]} */
  const [{ answer: points }, { answer: report }] = await Promise.all([
    ask("series", { since, step: `${step}` }),
    ask("report", { since, by: "provider" }),
  ]);
  const ranges = choice("Period", RANGES, range, ({ since }) => page.go("overview", { since }));
  return (status) => [
    heading("Overview", ranges),
    h(
      "div.tiles",
      {},
      totalTiles(report.total),
      tile("In flight", count(status.in_flight), "right now"),
      tile("Queued", count(status.queued), "waiting for room"),
    ),
    ...coverage(report),
    h("div.pair", {}, charts(points, step, page)),
    h("div.pair", {}, health(status, page), queue(status)),
  ];
}

/**
 * @param {Point[]} points
 * @param {number} step In seconds.
 * @param {Page} page
 */
function charts(points, step, page) {
  const times = points.map(({ time }) => (step < 60 ? clock(time) : date(time)));
  const per = wait(step * 1000);
  /**
   * @param {string} name
   * @param {import("./parts.js").Tone} tone
   * @param {(point: Point) => number | null | undefined} value
   */
  const of = (name, tone, value) => ({ name, tone, values: points.map((it) => value(it) ?? null) });
  /**
   * @param {string} title
   * @param {"duration_ms" | "first_token_ms"} field
   */
  const latency = (title, field) => {
    const series = [
      of("Median", "accent", (it) => it[field]?.p50),
      of("95th percentile", "second", (it) => it[field]?.p95),
    ];
    return chart({ title, shape: "lines", times, series, format: span, least: 10 }, page.redraw);
  };
  const bars = /** @type {const} */ ({ shape: "bars", times });
  const traffic = [
    of("Answered", "accent", (it) => it.requests - it.errors),
    of("Errors", "bad", (it) => it.errors),
  ];
  const spend = [of("USD", "good", (it) => it.cost_usd)];
  const least = points.some((it) => it.cost_usd) ? 0 : 1;
  return [
    chart(
      { ...bars, title: `Requests per ${per}`, series: traffic, format: count, least: 2 },
      page.redraw,
    ),
    chart({ ...bars, title: `Spend per ${per}`, series: spend, format: money, least }, page.redraw),
    latency("Time to first token", "first_token_ms"),
    latency("Time to the full answer", "duration_ms"),
  ];
}

/** @type {Column<Provider>[]} */
const PROVIDERS = [
  ["Provider", ({ name }) => name, "name"],
  [
    "State",
    (it) => [providerState(it), outageNotes(it).map((note) => h("p.muted", {}, note))].flat(),
    "whole-line",
  ],
  [
    "Keys ready",
    ({ keys }) => `${keys.filter((it) => it.state === "ready").length} of ${keys.length}`,
    "number",
  ],
  ["In flight", ({ in_flight }) => count(in_flight), "number"],
];

/**
 * @param {Status} status
 * @param {Page} page
 */
function health(status, page) {
  const holds = allHolds(status, page);
  return card(
    "Providers",
    h("a", { href: "#providers" }, "Keys and limits"),
    table(PROVIDERS, status.providers, ({ name }) => `health-${name}`),
    holds.slice(0, MOST_HOLDS),
    holds.length > MOST_HOLDS && muted(`And ${holds.length - MOST_HOLDS} more.`),
  );
}

/** @type {Column<Wait>[]} */
const WAITS = [
  ["Client", (it) => [it.client, it.class !== "normal" && muted(` · ${it.class}`)]],
  ["Waits for", (it) => [h("code", {}, it.limit), ` of ${it.scope}`], "whole-line"],
  ["Requests", ({ waiting }) => count(waiting), "number"],
];

/** @type {Column<Waiting>[]} */
const LINES = [
  [
    "At the provider",
    (line) => [`${line.provider}/${line.model} `, muted(line.reason)],
    "whole-line",
  ],
  ["Requests", ({ waiting }) => count(waiting), "number"],
  ["Next in", ({ next_in_ms }) => span(next_in_ms), "number"],
];

/** @param {Status} status */
function queue({ waits, queue }) {
  return card(
    "Queue",
    null,
    waits.length > 0 && table(WAITS, waits.slice(0, MOST_WAITS)),
    waits.length > MOST_WAITS && muted(`And ${waits.length - MOST_WAITS} more.`),
    queue.length > 0 && table(LINES, queue),
    waits.length + queue.length === 0 &&
      empty("Nothing is waiting. A request that would break a limit shows here, with the reason."),
  );
}
