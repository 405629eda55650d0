// Choosing a period, and dividing it for a chart. Days and months are in UTC, like the ledger's.

/** @import { Query, Report } from "./types.js" */
import { h } from "./dom.js";
import { choice, field, form, menu, withValue } from "./parts.js";

const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;
const RANGES = [
  { label: "Hour", since: "1h" },
  { label: "Day", since: "24h" },
  { label: "7 days", since: "7d" },
  { label: "30 days", since: "30d" },
];
const MONTHS_OFFERED = 36;
const DATE = /^\d{4}-\d\d-\d\d$/;

/**
 * @param {Query} period Its `since` and `until`, as `keyweir usage` takes them.
 * @param {(period: Query) => unknown} choose
 */
export function periodControls(period, choose) {
  const since = period.since ?? "";
  const until = period.until ?? "";
  const range = RANGES.find((it) => it.since === since && !until);
  const thisMonth = new Date().toISOString().slice(0, 7);
  const months = Array.from({ length: MONTHS_OFFERED }, (_, age) => monthAfter(thisMonth, -age));
  const month = months.find((it) => it === since && monthAfter(it, 1) === until) ?? "";
  const chooseMonth = withValue((it) => it && choose({ since: it, until: monthAfter(it, 1) }));
  /** @type {[string, string][]} */
  const options = months.map((it) => [it, monthName(it)]);
  return h(
    "div.card.period",
    {},
    choice("Period", RANGES, range, (it) => choose({ since: it.since, until: "" })),
    menu("Calendar month", [["", "Choose…"], ...options], { value: month, onchange: chooseMonth }),
    form(
      ({ first, last }) => choose({ since: first, until: last && dayAfter(last, 1) }),
      h(
        "div.period",
        {},
        field("First day", {
          name: "first",
          type: "date",
          required: "",
          value: DATE.test(since) ? since : "",
        }),
        field("Last day", {
          name: "last",
          type: "date",
          max: "9998-12-31",
          value: DATE.test(until) ? dayAfter(until, -1) : "",
        }),
        h("button", { type: "submit" }, "Show"),
      ),
    ),
  );
}

/**
 * @param {string} month Such as `2026-03`.
 * @param {number} months
 */
function monthAfter(month, months) {
  const date = new Date(month);
  date.setUTCMonth(date.getUTCMonth() + months);
  return date.toISOString().slice(0, 7);
}

/** @param {string} month */
function monthName(month) {
  return new Date(month).toLocaleDateString(undefined, {
    month: "long",
    year: "numeric",
    timeZone: "UTC",
  });
}

/**
 * @param {string} day Such as `2026-03-31`. One that doesn't exist gives "".
 * @param {number} days
 */
function dayAfter(day, days) {
  return new Date(Date.parse(day) + days * DAY_MS).toJSON()?.slice(0, 10) ?? "";
}

/**
 * The finest unit that gives a chart no more bars than can be told apart.
 * @param {Report} report
 */
export function unitFor({ since, until, now }) {
  const length = Date.parse(until ?? now) - (since ? Date.parse(since) : 0);
  return length <= 4 * DAY_MS ? "hour" : length <= 200 * DAY_MS ? "day" : "month";
}

/**
 * The name of each hour, day or month of the period, as a report has it. Months start with the
 * first that had a request, and end with this one, as the period may reach years beyond them.
 * @param {Report} report
 * @param {"hour" | "day" | "month"} unit
 */
export function stepsOf({ since, until, now, rows }, unit) {
  const end = Date.parse(until ?? now) - 1;
  if (unit === "month") {
    const last = new Date(Math.min(end, Date.parse(now))).toISOString().slice(0, 7);
    const months = [];
    for (let it = rows[0]?.name ?? last; it < last; it = monthAfter(it, 1)) months.push(it);
    return [...months, last];
  }
  const step = unit === "hour" ? HOUR_MS : DAY_MS;
  const first = Math.floor(Date.parse(since ?? now) / step);
  const length = Math.max(Math.floor(end / step) - first + 1, 1);
  return Array.from({ length }, (_, index) => {
    const time = new Date((first + index) * step).toISOString();
    return unit === "hour" ? `${time.slice(0, 13)}:00Z` : time.slice(0, 10);
  });
}
