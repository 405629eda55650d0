// What the Overview and Usage both say of a report, so that they can't differ.

/** @import { Report, Totals } from "./types.js" */
import { h } from "./dom.js";
import { cost, count, counted, date, utc } from "./format.js";
import { tile } from "./parts.js";

/** @param {Totals} total */
export function totalTiles(total) {
  const { requests, errors, unpriced } = total;
  const share = requests && Number(((errors / requests) * 100).toPrecision(2));
  const priced = unpriced ? `leaves out ${counted(unpriced, "unpriced call")}` : "in US dollars";
  return [
    tile("Spend", cost(total), priced),
    tile("Requests", count(requests), "in this period"),
    tile("Errors", count(errors), `${share}% of requests`),
    tile("Tokens in", count(total.input_tokens), `${count(total.output_tokens)} out`),
  ];
}

/**
 * The period and its zone, and in a fleet, whose requests are missing.
 * @param {Report} report
 */
export function coverage({ since, until, missing_ledgers }) {
  const start = since ? utc(since) : "the first request";
  const period = `Requests from ${start} until ${until ? utc(until) : "now"}.`;
  const others = missing_ledgers?.map(
    ({ host, data_dir, last_seen }) => `${host}:${data_dir} (seen ${date(last_seen * 1000)})`,
  );
  return [
    h("p.muted", { id: "period" }, period),
    others &&
      h(
        "p.notice.warn",
        { id: "missing" },
        "These are the requests of one gateway in a fleet. ",
        others.length > 0
          ? `Missing are those of ${others.join(", ")}.`
          : "It knows of no other gateway for this period.",
      ),
  ];
}
