// The Providers view: each key's headroom, rests and breakers, and the switches.

/** @import { Headroom, Hold, LearnedRule, Provider, Standing, Status, View, Page } from "./types.js" */
/** @import { Tone } from "./parts.js" */
import { h } from "./dom.js";
import { count, counted, money, wait, words } from "./format.js";
import { badge, bar, button, field, heading, matches, menu, muted, withValue } from "./parts.js";

/** @type {Record<Standing["state"], [Tone, string]>} */
const STATES = {
  ready: ["good", "Ready"],
  full: ["accent", "At its limit"],
  resting: ["warn", "Resting"],
  off: ["plain", "Off"],
};
const CAUSES = {
  bad_key: "The provider rejects this key",
  no_credit: "Out of credit",
  rate_limited: "Rate limited",
  quota_used_up: "Quota used up",
  address_throttled: "The provider throttles this address",
  no_such_model: "No such model",
  breaker_open: "Breaker open after repeated failures",
};
const SOURCES = { config: "configured", headers: "from headers", error: "learned" };
const WINDOWS = new Map([
  [60, "minute"],
  [3600, "hour"],
  [86_400, "day"],
  [2_678_400, "month"],
]);
/** Of a larger pool, only so many keys are shown until all are asked for. */
const MOST_KEYS = 30;
const FEW_KEYS = 5;

const SHOWN = {
  "": "Any state",
  trouble: "Not ready",
  ready: "Ready",
  full: "At its limit",
  resting: "Resting",
  off: "Off",
};
/** The order of a pool's keys: trouble first. */
const URGENCY = { resting: 0, off: 1, full: 2, ready: 3 };

/** @type {Set<string>} */
const unfolded = new Set();
const filter = { name: "", state: "" };
/**
 * The state that each key had when the operator acted on it. It keeps that place in the list until
 * the filter changes, so that the next click or key press meets the same key.
 * @type {Map<string, Standing["state"]>}
 */
const pinned = new Map();

/** @type {View} */
export async function providers(page) {
  /** @param {"name" | "state"} part */
  const setFilter = (part) =>
    withValue((value) => {
      filter[part] = value;
      pinned.clear();
      page.redraw();
    });
  if (!document.getElementById("view-providers")) pinned.clear();
  return (status) => [
    heading(
      "Providers",
      field("Key name", { type: "search", value: filter.name, oninput: setFilter("name") }),
      menu("Key state", SHOWN, { value: filter.state, onchange: setFilter("state") }),
    ),
    ...status.providers.map((it) => provider(it, page)),
    ...(status.learned.length > 0 ? [learnedRules(status.learned, page)] : []),
  ];
}

/**
 * @param {LearnedRule[]} rules
 * @param {Page} page
 */
function learnedRules(rules, page) {
  /** @param {LearnedRule} rule */
  const row = ({ provider, model, quirks, expires_in_ms }) =>
    h(
      "div.notice.row.spread",
      { id: `rule-${JSON.stringify([provider, model, quirks])}` },
      h(
        "div",
        {},
        h("strong", {}, `${provider}/${model}`),
        h("p", {}, h("code", {}, quirks)),
        muted(`Forgotten in ${wait(expires_in_ms)}.`),
      ),
      button("Forget this model's rules", () => page.act("forget-rules", { provider, model })),
    );
  return h(
    "section.card.stack",
    { id: "learned-rules", "aria-label": "Learned from refusals" },
    h("h2", {}, "Learned from refusals"),
    muted("To pin a rule, put its line in the model's table of the config."),
    rules.map(row),
  );
}

/** @param {Provider} provider */
export function providerState({ state, outages }) {
  if (state === "off" || outages.length === 0) return badge(...STATES[state]);
  const isWhole = outages.some(({ model }) => model === null);
  return isWhole ? badge("bad", "Can't serve") : badge("warn", "Can't serve some models");
}

/** @param {Provider} provider */
export function outageNotes({ outages, state, keys }) {
  if (state === "off") return [];
  return outages.map(({ model, ends_in_ms }) => {
    if (keys.every((key) => key.state === "off")) return "Every key is switched off.";
    if (ends_in_ms === null) return "A budget is spent, and never starts again.";
    return `${model ?? "All models"}: ${comeback(ends_in_ms).toLowerCase()}`;
  });
}

/** @param {number} ms */
function comeback(ms) {
  return ms ? `Back in ${wait(ms)}.` : "The next request tests it.";
}

/**
 * The keys that the filter lets through, trouble first.
 * @param {Provider} provider
 */
function listedKeys({ name, keys }) {
  /** @param {Standing} key */
  const stateOf = (key) => pinned.get(`${name}/${key.name}`) ?? key.state;
  /** @param {Standing["state"]} state */
  const isWanted = (state) =>
    filter.state === "trouble" ? state !== "ready" : [state, ""].includes(filter.state);
  const wanted = keys.filter((key) => matches(key.name, filter.name) && isWanted(stateOf(key)));
  // A few keys are all in sight, and easier to follow if they stay in their places.
  if (keys.length <= FEW_KEYS) return wanted;
  return wanted.sort((a, b) => URGENCY[stateOf(a)] - URGENCY[stateOf(b)]);
}

/**
 * "200 keys: 3 resting, 2 off, 195 ready".
 * @param {Standing[]} keys
 */
function census(keys) {
  const byState = Map.groupBy(keys, (key) => key.state);
  const parts = [...byState]
    .sort(([a], [b]) => URGENCY[a] - URGENCY[b])
    .map(([state, keys]) => `${keys.length} ${STATES[state][1].toLowerCase()}`);
  return `${counted(keys.length, "key")}: ${parts.join(", ")}`;
}

/**
 * @param {Provider} provider
 * @param {Page} page
 */
function provider(provider, page) {
  const { name, keys, holds } = provider;
  const title = h(
    "div.row",
    {},
    toggle(provider, name, null, page),
    h("h2", {}, name),
    providerState(provider),
    outageNotes(provider).map(muted),
  );
  const listed = listedKeys(provider);
  const folded = listed.length > MOST_KEYS && !unfolded.has(name);
  const unfold = () => {
    unfolded.add(name);
    page.redraw();
  };
  return h(
    "section.card.stack",
    { id: `provider-${name}` },
    h(
      "div.row.spread",
      { id: `head-${name}` },
      title,
      muted(`${census(keys)} · ${provider.in_flight} in flight`),
    ),
    holds.map((it) => hold(it, name, null, page)),
    meters(provider),
    (folded ? listed.slice(0, MOST_KEYS) : listed).map((it) => key(it, name, page)),
    listed.length === 0 && muted("None of its keys matches the filter."),
    folded && button(`Show all ${counted(listed.length, "key")}`, unfold),
  );
}

/**
 * @param {Standing} key
 * @param {string} provider
 * @param {Page} page
 */
function key(key, provider, page) {
  const { name, holds, state } = key;
  const place = `${provider}/${name}`;
  const pin = () => pinned.has(place) || pinned.set(place, state);
  return h(
    "div.key",
    { id: `key-${place}`, role: "group", "aria-label": `Key ${name}`, onclick: pin },
    toggle(key, provider, name, page),
    h(
      "div",
      {},
      h("div.row", {}, h("h3", {}, name), badge(...STATES[state])),
      muted(`${key.in_flight} in flight`),
    ),
    h(
      "div.stack",
      {},
      meters(key) ?? muted("No limit is set, and the provider has named none."),
      holds.map((it) => hold(it, provider, name, page)),
    ),
  );
}

/**
 * @param {Standing} standing
 * @param {string} provider
 * @param {string | null} key
 * @param {Page} page
 */
function toggle(standing, provider, key, page) {
  const on = standing.state !== "off";
  return button("", () => page.act("switch", { provider, key, on: !on }), {
    class: "switch",
    role: "switch",
    "aria-checked": on,
    "aria-label": `Use ${key ?? provider}`,
    title: on ? "Take out of use" : "Put back in use",
  });
}

/**
 * @param {Hold} hold
 * @param {string} provider
 * @param {string | null} key
 * @param {Page} page
 * @param {string} [whose] Names the holder, where the place on the page doesn't.
 */
function hold({ cause, model, ends_in_ms }, provider, key, page, whose) {
  const tone = ["bad_key", "no_credit", "breaker_open"].includes(cause) ? "bad" : "warn";
  return h(
    `div.notice.row.spread.${tone}`,
    { id: `hold-${JSON.stringify([provider, key, model, cause])}` },
    h(
      "span",
      {},
      whose && h("strong", {}, `${whose}\n`),
      `${CAUSES[cause]}${model === null ? "" : ` (${model})`}. `,
      h("span.muted.whole", {}, comeback(ends_in_ms)),
    ),
    button("Clear", () => page.act("clear", { provider, key, model })),
  );
}

/**
 * Every rest and open breaker.
 * @param {Status} status
 * @param {Page} page
 */
export function allHolds(status, page) {
  return status.providers.flatMap(({ name, holds, keys }) => [
    ...holds.map((it) => hold(it, name, null, page, name)),
    ...keys.flatMap((key) =>
      key.holds.map((it) => hold(it, name, key.name, page, `${name} / ${key.name}`)),
    ),
  ]);
}

/** @param {Standing} standing */
function meters({ limits, budget }) {
  if (limits.length === 0 && !budget) return null;
  return h("div.meters", {}, budget && budgetMeter(budget), limits.map(limitMeter));
}

/** @param {NonNullable<Standing["budget"]>} budget */
function budgetMeter({ usd, per, spent_usd, renews_in_ms }) {
  const remaining = Math.max(usd - spent_usd, 0);
  const renewal =
    renews_in_ms === null ? "never starts again" : `starts again in ${wait(renews_in_ms)}`;
  const what = per === "total" ? "Budget" : `Budget / ${per}`;
  return meter(what, `${money(remaining)} of ${money(usd)} left`, remaining / (usd || 1), renewal);
}

/** @param {Headroom} headroom */
function limitMeter({ unit, window_seconds, limit, remaining, returns_in_ms, ...whose }) {
  const per = window_seconds && (WINDOWS.get(window_seconds) ?? wait(window_seconds * 1000));
  const what = unit === "concurrent" ? "Calls at once" : words(unit) + (per ? ` / ${per}` : "");
  const share = limit ? remaining / limit : Math.sign(remaining);
  const notes = [
    whose.model,
    whose.account && `account ${whose.account}`,
    SOURCES[whose.source],
    returns_in_ms && `more in ${wait(returns_in_ms)}`,
  ];
  const left = `${count(remaining)}${limit ? ` of ${count(limit)}` : ""} left`;
  return meter(what, left, share, notes.filter(Boolean).join(" · "));
}

/**
 * @param {string} what
 * @param {string} left
 * @param {number} share
 * @param {string} note
 */
function meter(what, left, share, note) {
  return h(
    "div",
    {},
    h("div.row.spread", {}, h("span", {}, what), h("strong", {}, left)),
    bar(share < 0.15 ? "warn" : "accent", share),
    h("p.muted", {}, note),
  );
}
