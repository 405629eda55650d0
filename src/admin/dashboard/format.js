// Numbers and times, as people read them.

const NONE = "–";
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} amount */
export function count(amount) {
  return amount < 100_000 ? amount.toLocaleString("en") : short.format(amount);
}

/**
 * @param {number} amount
 * @param {string} noun
 */
export function counted(amount, noun) {
  return `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/**
 * A few cents keep their first digits, since one request often costs less than a cent.
 * @param {number | null} usd
 */
export function money(usd) {
  if (usd === null) return NONE;
  const digits =
    usd > 0 && usd < 0.1
      ? { maximumSignificantDigits: 2 }
      : { minimumFractionDigits: 2, maximumFractionDigits: 2 };
  return `$${usd.toLocaleString("en", digits)}`;
}

/**
 * What a request or some totals cost. Tokens without a price must not read as free.
 * @param {import("./types.js").Used} used
 */
export function cost({ cost_usd, input_tokens, output_tokens }) {
  return cost_usd === null && input_tokens + output_tokens > 0 ? "Unpriced" : money(cost_usd);
}

/** @param {number | null} ms */
export function span(ms) {
  if (ms === null) return NONE;
  if (ms < 999.5) return `${Number(ms.toFixed(ms < 10 ? 1 : 0))} ms`;
  if (ms < 10_000) return `${Number((ms / 1000).toFixed(2))} s`;
  return wait(ms);
}

/**
 * In whole seconds at the finest, so that a countdown is calm.
 * @param {number} ms
 */
export function wait(ms) {
  const seconds = Math.ceil(ms / 1000);
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172_800) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86_400)} days`;
}

/** @param {string | number} time */
export function clock(time) {
  return new Date(time).toLocaleTimeString(undefined, { hourCycle: "h23" });
}

/**
 * In the browser's zone, and with the year unless it is this one.
 * @param {string | number} time
 */
export function date(time) {
  const isThisYear = new Date(time).getFullYear() === new Date().getFullYear();
  return new Date(time).toLocaleString(undefined, {
    year: isThisYear ? undefined : "numeric",
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    hourCycle: "h23",
  });
}

/**
 * `2026-03-01 09:00:00 UTC`, as `keyweir usage` has it.
 * @param {string} time
 */
export function utc(time) {
  return `${time.slice(0, 10)} ${time.slice(11, 19)} UTC`;
}

/**
 * `rate_limited` becomes "Rate limited".
 * @param {string} name
 */
export function words(name) {
  return name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
}
