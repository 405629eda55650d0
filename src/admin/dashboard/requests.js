// The Requests view: a search of the whole ledger, whose filters are in the page's address.

/** @import { Page, Query, Row, Status, View } from "./types.js" */
/** @import { Column } from "./parts.js" */
import { ask, explain, Refusal, withQuery } from "./api.js";
import { h } from "./dom.js";
import { clock, cost, date, span } from "./format.js";
import { badge, button, card, choice, empty, field, form, heading, muted, table } from "./parts.js";
import { outcome, request, target, tokens } from "./request.js";

const PAGE_ROWS = "50";
/** @type {{label: string, query: Query}[]} */
const KINDS = [
  { label: "All", query: {} },
  { label: "Failed", query: { status: "error" } },
  { label: "Retried", query: { retried: "true" } },
  { label: "Queued", query: { queued: "true" } },
];
/**
 * Each parameter with its label and an example.
 * @type {[string, string, string][]}
 */
const FIELDS = [
  ["id", "Request id", "req_…"],
  ["client", "Client", ""],
  ["team", "Team", ""],
  ["model", "Model or route", ""],
  ["provider", "Provider", ""],
  ["key", "Provider key", ""],
  ["status", "Status", "429, 5xx or error"],
  ["since", "Since (UTC)", "24h or 2026-03-01"],
  ["until", "Until (UTC)", "2026-03-01 09:30"],
  ["user", "End user", ""],
  ["tag", "Tag", ""],
  ["purpose", "Purpose", ""],
  ["provider_request_id", "Id at the provider", ""],
];

/** @type {{address: string, rows: Row[], next?: string, problem?: string}} */
let found = { address: "", rows: [] };
let paused = false;
/** On a phone, the form would push the list out of sight. */
let isFormOpen = matchMedia("(width >= 50rem)").matches;

/** @type {View} */
export async function requests(page, place) {
  if (place.item) return request(page, place);
  const { query } = place;
  const address = withQuery("#requests", query);
  // A search may read the whole ledger, so only the plain list follows the traffic.
  const isLive = address === "#requests";
  // It stands still while the operator is choosing a row.
  const isInUse = document.querySelector("#found tbody:is(:focus-within, :hover)");
  const isDue = isLive && !paused && !isInUse;
  const isStale = !place.isRepeat || found.address !== address || isDue;
  const result = isStale ? await search(address, query) : found;
  found = result;
  const kind = KINDS.find((it) => isOfKind(query, it.query));
  const unset = { status: "", retried: "", queued: "", before: "" };
  const kinds = choice("Filter", KINDS, kind, (it) =>
    page.go("requests", { ...query, ...unset, ...it.query }),
  );
  const togglePause = () => {
    paused = !paused;
    page.redraw();
  };
  return (status) => [
    heading("Requests", kinds),
    searchForm(page, query),
    status.fleet &&
      h("p.notice.warn", {}, "This gateway is one of a fleet, and has only its own requests."),
    h(
      "div",
      { id: "found" },
      card(
        isLive ? "Latest" : "Found",
        isLive
          ? button(paused ? "Resume" : "Pause", togglePause)
          : button("Refresh", () => page.refresh()),
        result.problem && h("p.problem", { role: "alert" }, result.problem),
        result.rows.length > 0 && table(COLUMNS, result.rows, (row) => `request-${row.request_id}`),
        result.rows.length === 0 && !result.problem && nothing(status, isLive),
        pager(query, result.next),
      ),
    ),
  ];
}

/**
 * Whether the query has that kind's filter, or for "All", none of the kinds'.
 * @param {Query} query
 * @param {Query} kind
 */
function isOfKind(query, kind) {
  const names = /** @type {const} */ (["status", "retried", "queued"]);
  return names.every((name) => query[name] === kind[name]);
}

/**
 * A mistake in a filter is shown beside the form, which must stay so that it can be mended.
 * @param {string} address
 * @param {Query} query
 * @returns {Promise<typeof found>}
 */
async function search(address, query) {
  try {
    /** @type {{answer: Row[], next: string | undefined}} */
    const { answer, next } = await ask("requests", { ...query, limit: PAGE_ROWS });
    return { address, rows: answer, next };
  } catch (error) {
    if (!(error instanceof Refusal) || error.status !== 400) throw error;
    return { address, rows: [], problem: explain(error) };
  }
}

/**
 * @param {Page} page
 * @param {Query} query
 */
function searchForm(page, query) {
  const { retried, queued } = query;
  const fields = FIELDS.map(([name, label, placeholder]) =>
    field(label, { name, placeholder, value: query[name] }),
  );
  /** @param {Event & {currentTarget: HTMLElement}} event */
  const clear = ({ currentTarget }) => {
    currentTarget.closest("form")?.reset();
    return page.go("requests", {});
  };
  /** @param {Event & {currentTarget: HTMLDetailsElement}} event */
  const ontoggle = ({ currentTarget }) => {
    isFormOpen = currentTarget.open;
  };
  const used = FIELDS.filter(([name]) => query[name]).map(([name]) => `${name} ${query[name]}`);
  return h(
    "details.card",
    { id: "search", open: isFormOpen ? "" : null, ontoggle },
    h("summary", {}, h("strong", {}, "Filters "), muted(used.join(", "))),
    form(
      (values) => page.go("requests", { ...values, retried, queued }),
      h("div.fields", {}, fields),
      h(
        "div.row",
        {},
        h("button.primary", { type: "submit" }, "Search"),
        h("button", { type: "button", onclick: clear }, "Clear"),
      ),
    ),
  );
}

/**
 * @param {Query} query
 * @param {string | undefined} next
 */
function pager(query, next) {
  /**
   * @param {string} text
   * @param {string | undefined} before
   */
  const link = (text, before) =>
    h("a", { id: `page-${text}`, href: withQuery("#requests", { ...query, before }) }, text);
  if (!next && !query.before) return null;
  return h("div.row", {}, query.before && link("Newest", undefined), next && link("Older", next));
}

/**
 * @param {Status} status
 * @param {boolean} isUnfiltered
 */
function nothing({ listen }, isUnfiltered) {
  if (!isUnfiltered) return empty("No request matches.");
  return empty(
    "No requests yet. Point a client at ",
    h("code", {}, `http://${listen}`),
    ", or see ",
    h("code", {}, "keyweir connect --help"),
    ".",
  );
}

/** @param {Row} row */
function opener({ request_id, time }) {
  const isToday = new Date(time).toDateString() === new Date().toDateString();
  const href = `#requests/${encodeURIComponent(request_id)}`;
  return h("a.whole", { href, title: request_id }, (isToday ? clock : date)(time));
}

/** @type {Column<Row>[]} */
const COLUMNS = [
  ["Ended", opener],
  ["Status", outcome],
  ["Client", (row) => row.client ?? muted("–")],
  ["Asked for", (row) => row.route ?? muted("–"), "whole-line"],
  ["Sent to", (row) => (row.provider ? target(row) : muted("–")), "whole-line"],
  [
    "Attempts",
    ({ attempts }) => (attempts > 1 ? badge("warn", `${attempts}`) : `${attempts}`),
    "number",
  ],
  ["Queued", ({ queued_ms }) => (queued_ms ? span(queued_ms) : muted("–")), "number"],
  ["Took", (row) => span(row.duration_ms), "number"],
  ["Tokens in / out", tokens, "number"],
  ["Cost", cost, "number"],
];
