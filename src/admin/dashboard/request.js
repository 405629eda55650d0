// One request's page: what it was, and a timeline of its waits and attempts.

/** @import { Child } from "./dom.js" */
/** @import { Tone } from "./parts.js" */
/** @import { Attempt, Row, View } from "./types.js" */
import { ask, withQuery } from "./api.js";
import { h } from "./dom.js";
import { cost, count, span, utc, words } from "./format.js";
import { badge, card, empty, facts, heading, muted } from "./parts.js";

const CLIENT_LEFT = 499;

/**
 * A row never changes, so it is fetched once.
 * @type {Row | undefined}
 */
let known;

/** @type {View} */
export async function request(_page, { item }) {
  if (known?.request_id !== item) {
    /** @type {{answer: Row[]}} */
    const { answer } = await ask("requests", { id: item });
    known = answer[0];
  }
  const row = known;
  const title = heading("Request", h("a", { href: "#requests" }, "All requests"));
  if (!row) {
    const why =
      "A request gets its row when it ends, at the gateway that served it, and keeps it for the " +
      "ledger's retention.";
    return () => [
      title,
      card(h("code", {}, item), null, empty(`The ledger doesn't have it. ${why}`)),
    ];
  }
  return () => [
    title,
    card(
      h("code", {}, row.request_id),
      outcome(row),
      row.error && h("p.problem", {}, row.error),
      summary(row),
    ),
    card("Timeline", muted(`${span(row.duration_ms)} in all`), timeline(row)),
  ];
}

/** @param {Row} row */
export function outcome({ status }) {
  if (status === CLIENT_LEFT) return badge("plain", "Left");
  return badge(status < 400 ? "good" : status < 500 ? "warn" : "bad", `${status}`);
}

/** @param {Row | Attempt} call */
export function target({ provider, model, key }) {
  return [`${provider}/${model} `, muted(`· ${key}`)];
}

/** @param {Row} row */
export function tokens(row) {
  return `${row.estimated ? "≈ " : ""}${count(row.input_tokens)} / ${count(row.output_tokens)}`;
}

/** @param {Row} row */
function summary(row) {
  /**
   * A link to the requests that have the same.
   * @param {string} filter
   * @param {string | null} name
   */
  const others = (filter, name) =>
    name && h("a", { href: withQuery("#requests", { [filter]: name }) }, name);
  const tags = row.tags.flatMap((tag) => [others("tag", tag), " "]);
  return facts([
    ["Ended", utc(row.time)],
    ["Client", others("client", row.client)],
    ["Team", others("team", row.team)],
    ["End user", others("user", row.user)],
    ["Tags", tags.length > 0 && tags],
    ["Purpose", others("purpose", row.purpose)],
    ["Asked for", row.route],
    ["Sent to", row.provider && target(row)],
    ["Served by", row.served_model],
    ["Tokens in / out", tokens(row)],
    ["Cached tokens", count(row.cached_tokens)],
    ["Cost", [cost(row), row.cost_source && muted(` · price from: ${row.cost_source}`)]],
    ["Queued", span(row.queued_ms)],
    ["First token", row.first_token_ms !== null && span(row.first_token_ms)],
  ]);
}

/** @typedef {{started_ms: number, duration_ms: number, tone: Tone, content: Child[]}} Step */

/** @param {Row} row */
function timeline(row) {
  /** @type {Step[]} */
  const waits = row.waited_for.map((wait) => ({
    ...wait,
    tone: "warn",
    content: [
      badge("warn", "Waited"),
      h("p", {}, "for ", h("code", {}, wait.limit), ` of ${wait.scope}`),
    ],
  }));
  const steps = [...waits, ...row.attempt_log.map(attempt)];
  steps.sort((a, b) => a.started_ms - b.started_ms);
  return [
    steps.length > 0 &&
      h(
        "ol.timeline.stack",
        {},
        steps.map((it) => step(it, row)),
      ),
    row.attempts === 0 && muted("No provider was called."),
  ];
}

/**
 * @param {Attempt} attempt
 * @returns {Step}
 */
function attempt(attempt) {
  const { verdict, status, provider_request_id } = attempt;
  const tone = verdict === "success" ? "good" : verdict === "cancelled" ? "plain" : "bad";
  return {
    ...attempt,
    tone,
    content: [
      badge(tone, words(verdict)),
      h("p", {}, target(attempt)),
      status !== undefined && h("p", {}, muted("status "), `${status}`),
      provider_request_id &&
        h("p", {}, muted("provider's id "), h("code", {}, provider_request_id)),
    ],
  };
}

/**
 * A line, and a bar that shows when in the request's time it ran.
 * @param {Step} step
 * @param {Row} row
 */
function step({ started_ms, duration_ms, tone, content }, row) {
  /** @param {number} ms */
  const percent = (ms) => (ms / Math.max(row.duration_ms, 1)) * 100;
  const x = Math.min(percent(started_ms), 99.5);
  const width = Math.max(percent(duration_ms), 0.5);
  const times = muted(`began after ${span(started_ms)}, took ${span(duration_ms)}`);
  return h(
    "li",
    {},
    h("div.row.spread", {}, h("div.row", {}, content), times),
    h(
      `svg.bar.${tone}`,
      { "aria-hidden": true },
      h("rect", { x: `${x}%`, width: `${width}%`, height: "100%" }),
    ),
  );
}
