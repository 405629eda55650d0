// Calls to the admin API.

/** @import { Query } from "./types.js" */

/** The gateway answered, and said no. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const PATIENCE_MS = 10_000;
/** A search of a large ledger takes seconds. */
const LEDGER_PATIENCE_MS = 60_000;

/**
 * @template T
 * @param {string} method
 * @param {string} route
 * @param {unknown} [body]
 * @returns {Promise<T>}
 */
export async function call(method, route, body) {
  const reply = await send(method, route, body, PATIENCE_MS);
  return reply.json();
}

/**
 * A question to the ledger.
 * @template T
 * @param {string} route
 * @param {Query} query
 * @returns {Promise<{answer: T, next: string | undefined}>} `next` is `before` for the next page.
 */
export async function ask(route, query) {
  const reply = await send("GET", withQuery(route, query), undefined, LEDGER_PATIENCE_MS);
  const next = reply.headers.get("link")?.match(/before=([\d-]+)>/)?.[1];
  return { answer: await reply.json(), next };
}

/**
 * The address is relative, so that the dashboard also works under a reverse proxy's prefix.
 * @param {string} method
 * @param {string} route
 * @param {unknown} body
 * @param {number} patienceMs
 */
async function send(method, route, body, patienceMs) {
  const reply = await fetch(`api/${route}`, {
    method,
    headers: { "content-type": "application/json" },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(patienceMs),
  });
  if (!reply.ok) throw new Refusal(reply.status, (await reply.json()).error.message);
  return reply;
}

/**
 * Leaves out the parameters that are blank.
 * @param {string} path A route of the API, or a view after its `#`.
 * @param {Query} query
 */
export function withQuery(path, query) {
  const given = Object.entries(query).filter(([, value]) => value);
  const pairs = given.map(([name, value]) => `${name}=${encodeURIComponent(value ?? "")}`);
  return pairs.length > 0 ? `${path}?${pairs.join("&")}` : path;
}

/**
 * What to tell the operator of a call that failed.
 * @param {unknown} error
 */
export function explain(error) {
  const text = error instanceof Refusal ? error.message : "the gateway can't be reached";
  return text.charAt(0).toUpperCase() + text.slice(1);
}
