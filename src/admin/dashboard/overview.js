// The Overview: traffic over time, the queue, and whatever needs an operator.

/** @import { Page, Point, Provider, Status, View, Waiting } from "./types.js" */
/** @import { Column } from "./parts.js" */
import { call } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { clock, count, counted, date, money, span, wait } from "./format.js";
import { card, choice, empty, heading, muted, table } from "./parts.js";
import { allHolds, state } from "./providers.js";

const RANGES = /** @type {const} */ ([
  { label: "2 min", since: "2m", step: 2 },
  { label: "Hour", since: "1h", step: 60 },
  { label: "Day", since: "24h", step: 1800 },
  { label: "30 days", since: "30d", step: 43_200 },
]);
const MOST_HOLDS = 5;

/** @type {(typeof RANGES)[number]} */
let chosen = RANGES[0];

/** @type {View} */
export async function overview(page) {
  const range = chosen;
  /** @type {Point[]} */
  const points = await call("GET", `series?since=${range.since}&step=${range.step}`);
  const ranges = choice("Period", RANGES, range, (option) => {
    chosen = option;
    void page.refresh();
  });
  return (status) => [
    heading("Overview", ranges),
    tiles(points, status),
    h("div.pair", {}, charts(points, range.step, page)),
    h("div.pair", {}, health(status, page), queue(status)),
  ];
}

/**
 * @param {Point[]} points
 * @param {Status} status
 */
function tiles(points, status) {
  /** @param {"requests" | "errors" | "unpriced" | "cost_usd" | `${"in" | "out"}put_tokens`} name */
  const sum = (name) => points.reduce((total, point) => total + (point[name] ?? 0), 0);
  const [requests, errors, unpriced] = [sum("requests"), sum("errors"), sum("unpriced")];
  const share = requests && Number(((errors / requests) * 100).toPrecision(2));
  const priced = unpriced ? `${counted(unpriced, "call")} without a price` : "at configured prices";
  return h(
    "div.tiles",
    {},
    tile("Requests", count(requests), "in this period"),
    tile("Errors", count(errors), `${share}% of requests`),
    tile("Tokens in", count(sum("input_tokens")), `${count(sum("output_tokens"))} out`),
    tile("Spend", money(sum("cost_usd")), priced),
    tile("In flight", count(status.in_flight), "right now"),
    tile("Queued", count(status.queued), "waiting for room"),
  );
}

/**
 * @param {string} name
 * @param {string} figure
 * @param {string} note
 */
function tile(name, figure, note) {
  return h("div.card", {}, h("p", {}, name), h("p.figure", {}, figure), h("p.muted", {}, note));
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
  ["Provider", ({ name }) => name],
  ["State", state],
  [
    "Keys ready",
    ({ keys }) => `${keys.filter((it) => it.state === "ready").length} of ${keys.length}`,
    "number",
  ],
  ["In flight", ({ in_flight }) => count(in_flight), "number.wide"],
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
    table(PROVIDERS, status.providers),
    holds.slice(0, MOST_HOLDS),
    holds.length > MOST_HOLDS && muted(`And ${holds.length - MOST_HOLDS} more.`),
  );
}

/** @type {Column<Waiting>[]} */
const QUEUE = [
  ["For", (line) => [`${line.provider}/${line.model} `, muted(line.reason)]],
  ["Waiting", ({ waiting }) => count(waiting), "number"],
  ["Next in", ({ next_in_ms }) => span(next_in_ms), "number"],
];

/** @param {Status} status */
function queue({ queue }) {
  return card(
    "Queue",
    null,
    queue.length > 0
      ? table(QUEUE, queue)
      : empty(
          "Nothing is waiting. A request that would break a limit shows here, with the reason.",
        ),
  );
}
