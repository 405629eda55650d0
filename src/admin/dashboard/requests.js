// The Requests view: the last ones to end, and where each one's time went.

/** @import { Attempt, Page, Row, Status, View } from "./types.js" */
/** @import { Column } from "./parts.js" */
import { call } from "./api.js";
import { h } from "./dom.js";
import { clock, count, date, money, span, words } from "./format.js";
import { badge, button, card, choice, empty, heading, muted, table } from "./parts.js";

const CLIENT_LEFT = 499;
const MOST_ROWS = 50;
/** A filter looks further back, to find enough. */
const FILTERS = /** @type {const} */ ([
  { label: "All", limit: MOST_ROWS, keeps: (/** @type {Row} */ _) => true },
  { label: "Failed", limit: 500, keeps: (/** @type {Row} */ row) => row.status >= 400 },
  { label: "Retried", limit: 500, keeps: (/** @type {Row} */ row) => row.attempts > 1 },
  { label: "Queued", limit: 500, keeps: (/** @type {Row} */ row) => row.queued_ms > 0 },
]);

/** @type {(typeof FILTERS)[number]} */
let filter = FILTERS[0];
/** @type {Row[]} */
let rows = [];
let paused = false;
/** The request whose details are shown. The list stands still meanwhile. */
let opened = "";

/** @type {View} */
export async function requests(page) {
  if (!paused && !opened) {
    /** @type {Row[]} */
    const latest = await call("GET", `requests?limit=${filter.limit}`);
    if (!paused && !opened) rows = latest.filter(filter.keeps).slice(0, MOST_ROWS);
  }
  /** @param {boolean} still */
  const hold = (still) => {
    [paused, opened] = [still, ""];
    void page.refresh();
  };
  const filters = () =>
    choice("Filter", FILTERS, filter, (option) => {
      filter = option;
      hold(false);
    });
  return (status) => [
    heading("Requests", filters()),
    card(
      filter === FILTERS[0] ? "Latest" : `${filter.label}, of the last ${filter.limit}`,
      paused || opened ? button("Resume", () => hold(false)) : button("Pause", () => hold(true)),
      rows.length > 0 ? table(columns(page), rows, id, details) : nothing(status),
    ),
  ];
}

/** @param {Row} row */
function id(row) {
  return `request-${row.request_id}-${row.time}`;
}

/** @param {Status} status */
function nothing({ listen }) {
  if (filter !== FILTERS[0]) return empty("There are none.");
  const command = h("code", {}, "keyweir connect --help");
  return empty(
    "No requests yet. Point a client at ",
    h("code", {}, `http://${listen}`),
    ", or see ",
    command,
    ".",
  );
}

/**
 * @param {Page} page
 * @returns {Column<Row>[]}
 */
function columns(page) {
  /** @param {Row} row */
  const opener = (row) => {
    const toggle = () => {
      opened = opened === id(row) ? "" : id(row);
      page.redraw();
    };
    const today = new Date(row.time).toDateString() === new Date().toDateString();
    const attributes = { class: "link", title: "Attempts", "aria-expanded": opened === id(row) };
    return button((today ? clock : date)(row.time), toggle, attributes);
  };
  return [
    ["Ended", opener],
    ["Status", outcome],
    ["Client", (row) => row.client ?? muted("–")],
    ["Asked for", (row) => row.route ?? muted("–"), "wide"],
    ["Sent to", (row) => (row.provider ? target(row) : muted("–")), "wide"],
    [
      "Attempts",
      ({ attempts }) => (attempts > 1 ? badge("warn", `${attempts}`) : `${attempts}`),
      "number.wide",
    ],
    ["Queued", ({ queued_ms }) => (queued_ms ? span(queued_ms) : muted("–")), "number.wide"],
    ["Took", (row) => span(row.duration_ms), "number"],
    ["Tokens in / out", tokens, "number.wide"],
    ["Cost", (row) => money(row.cost_usd), "number.wide"],
  ];
}

/** @param {Row} row */
function outcome({ status }) {
  if (status === CLIENT_LEFT) return badge("plain", "Left");
  return badge(status < 400 ? "good" : status < 500 ? "warn" : "bad", `${status}`);
}

/** @param {Row | Attempt} call */
function target({ provider, model, key }) {
  return [`${provider}/${model} `, muted(`· ${key}`)];
}

/** @param {Row} row */
function tokens(row) {
  return `${row.estimated ? "≈ " : ""}${count(row.input_tokens)} / ${count(row.output_tokens)}`;
}

/** @param {Row} row */
function details(row) {
  if (opened !== id(row)) return null;
  const facts = [
    ["Request", row.request_id],
    ["Asked for", row.route],
    ["Purpose", row.purpose],
    ["Queued", span(row.queued_ms)],
    ["First token", span(row.first_token_ms)],
    ["Tokens", `${tokens(row)}, ${count(row.cached_tokens)} cached`],
    ["Cost", money(row.cost_usd)],
  ];
  return h(
    "div.stack",
    {},
    h(
      "div.row",
      {},
      facts.map(([name, value]) => value && h("p", {}, muted(`${name} `), value)),
    ),
    row.error && h("p.problem", {}, row.error),
    row.attempt_log.map((it) => attempt(it, row)),
    row.attempts === 0 && muted("No provider was called."),
  );
}

/**
 * A line, and a bar that shows when in the request's time it ran.
 * @param {Attempt} attempt
 * @param {Row} row
 */
function attempt(attempt, row) {
  const { verdict, started_ms, duration_ms } = attempt;
  const tone = verdict === "success" ? "good" : verdict === "cancelled" ? "plain" : "bad";
  /** @param {number} ms */
  const percent = (ms) => (ms / Math.max(row.duration_ms, 1)) * 100;
  const [x, width] = [Math.min(percent(started_ms), 99.5), Math.max(percent(duration_ms), 0.5)];
  return h(
    "div",
    {},
    h(
      "div.row",
      {},
      badge(tone, words(verdict)),
      h("p", {}, target(attempt)),
      muted(`began after ${span(started_ms)}, took ${span(duration_ms)}`),
    ),
    h(
      `svg.bar.${tone}`,
      { "aria-hidden": true },
      h("rect", { x: `${x}%`, width: `${width}%`, height: "100%" }),
    ),
  );
}
