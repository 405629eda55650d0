// The Usage view: who spent what, and on which models.

/** @import { UsageRow, View } from "./types.js" */
/** @import { Column } from "./parts.js" */
import { call } from "./api.js";
import { h } from "./dom.js";
import { count, counted, money } from "./format.js";
import { bar, card, choice, empty, heading, muted, table } from "./parts.js";

const HOUR = 3_600_000;

/**
 * On the hour, as totals that old are by the hour, and any other time needs single rows.
 * @param {number} days
 */
function daysAgo(days) {
  return new Date((Math.ceil(Date.now() / HOUR) - days * 24) * HOUR).toISOString();
}

const RANGES = /** @type {const} */ ([
  { label: "Hour", since: () => "1h" },
  { label: "Day", since: () => "24h" },
  { label: "7 days", since: () => daysAgo(7) },
  { label: "30 days", since: () => daysAgo(30) },
]);
/** Each with what to call the requests that have no such name. */
const GROUPINGS = [
  { by: "client", title: "Client", nameless: "Not identified" },
  { by: "model", title: "Model", nameless: "Reached no model" },
  { by: "key", title: "Provider key", nameless: "Reached no provider" },
];
const MOST_ROWS = 50;

/** @type {(typeof RANGES)[number]} */
let chosen = RANGES[1];

/** @type {View} */
export async function usage(page) {
  const range = chosen;
  const cards = await Promise.all(
    GROUPINGS.map(async (grouping) =>
      group(grouping, await call("GET", `usage?by=${grouping.by}&since=${range.since()}`)),
    ),
  );
  const ranges = choice("Period", RANGES, range, (option) => {
    chosen = option;
    void page.refresh();
  });
  return () => [heading("Usage", ranges), ...cards];
}

/**
 * @param {(typeof GROUPINGS)[number]} grouping
 * @param {UsageRow[]} rows
 */
function group({ by, title, nameless }, rows) {
  const spent = rows.reduce((total, row) => total + (row.cost_usd ?? 0), 0);
  const unpriced = rows.reduce((total, row) => total + row.unpriced, 0);
  /** @type {Column<UsageRow>[]} */
  const columns = [
    [title, (row) => row.name ?? muted(nameless), "name"],
    ["Requests", (row) => count(row.requests), "number"],
    ["Errors", (row) => count(row.errors), "number.wide"],
    ["Tokens in", (row) => count(row.input_tokens), "number.wide"],
    ["Of those, cached", (row) => count(row.cached_tokens), "number.wide"],
    ["Tokens out", (row) => count(row.output_tokens), "number.wide"],
    ["Spend", (row) => money(row.cost_usd), "number"],
    ["Share of spend", (row) => bar("accent", spent && (row.cost_usd ?? 0) / spent), "wide"],
  ];
  const command = h("code", {}, `keyweir usage --by ${by}`);
  return card(
    `By ${title.toLowerCase()}`,
    muted(`${money(spent)} in all`),
    rows.length > 0
      ? table(columns, rows.slice(0, MOST_ROWS))
      : empty("No requests in this period."),
    rows.length > MOST_ROWS && h("p.muted", {}, `These spent the most. For all of them: `, command),
    by === "model" &&
      unpriced > 0 &&
      muted(
        `Spend leaves out ${counted(unpriced, "call")} to models that have no price in the config.`,
      ),
  );
}
