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
 * Less than a dollar keeps its first digits, since one request often costs less than a cent.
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

/** @param {string | number} time */
export function date(time) {
  return new Date(time).toLocaleString(undefined, {
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    hourCycle: "h23",
  });
}

/**
 * `rate_limited` becomes "Rate limited".
 * @param {string} name
 */
export function words(name) {
  return name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
}
