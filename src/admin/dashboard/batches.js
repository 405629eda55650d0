// The Batches view: how far each client's batches have come. It shows nothing from their files.

/** @import { Batch, View } from "./types.js" */
/** @import { Column, Tone } from "./parts.js" */
import { call } from "./api.js";
import { h } from "./dom.js";
import { count, date, words } from "./format.js";
import { badge, bar, button, card, empty, heading, muted, table } from "./parts.js";

/** @type {Record<string, Tone>} */
const TONES = { in_progress: "accent", completed: "good", failed: "bad", expired: "warn" };
const ROWS_AT_ONCE = 100;

let shownRows = ROWS_AT_ONCE;

/** @type {View} */
export async function batches(page) {
  /** @type {Batch[]} */
  const all = await call("GET", "batches");
  all.sort((a, b) => Number(a.ended_at !== null) - Number(b.ended_at !== null));
  const running = all.filter((batch) => batch.ended_at === null).length;
  const showMore = () => {
    shownRows *= 4;
    page.redraw();
  };
  return (status) => [
    heading("Batches"),
    status.fleet &&
      h("p.notice.warn", {}, "This gateway is one of a fleet, and has only its own batches."),
    card(
      "Running and recent",
      muted(`${count(running)} running`),
      all.length > 0
        ? table(COLUMNS, all.slice(0, shownRows), (batch) => batch.id)
        : empty("No batches yet. A client sends one to ", h("code", {}, "/v1/batches"), "."),
      all.length > shownRows && button(`Show more of ${count(all.length)} batches`, showMore),
    ),
  ];
}

/** @param {Batch} batch */
function state({ status, error, waiting_for }) {
  return [
    badge(TONES[status] ?? "plain", words(status)),
    error && h("p.problem", {}, words(error)),
    waiting_for && h("p.muted", {}, waiting_for),
  ];
}

/** @param {Batch} batch */
function progress({ total, completed, failed }) {
  return [
    `${count(completed)} of ${count(total)} answered`,
    failed > 0 && h("span.problem", {}, `, ${count(failed)} failed`),
    bar("accent", (completed + failed) / (total || 1)),
  ];
}

/** @param {Batch} batch */
function end({ ended_at, expires_at }) {
  return ended_at === null ? muted(`Expires ${date(expires_at * 1000)}`) : date(ended_at * 1000);
}

/** @type {Column<Batch>[]} */
const COLUMNS = [
  ["Batch", ({ id, endpoint }) => [h("code", {}, id), h("p.muted", {}, endpoint)], "name"],
  ["State", state, "whole-line"],
  ["Progress", progress, "whole-line"],
  ["Client", ({ client }) => client],
  ["Created", ({ created_at }) => date(created_at * 1000)],
  ["Ended", end],
];
