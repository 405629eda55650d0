// Calls to the admin API.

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

/**
 * The address is relative, so that the dashboard also works under a reverse proxy's prefix.
 * @template T
 * @param {string} method
 * @param {string} route
 * @param {unknown} [body]
 * @returns {Promise<T>}
 */
export async function call(method, route, body) {
  const reply = await fetch(`api/${route}`, {
    method,
    headers: { "content-type": "application/json" },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  const json = await reply.json();
  if (!reply.ok) throw new Refusal(reply.status, json.error.message);
  return json;
}

/**
 * What to tell the operator of a call that failed.
 * @param {unknown} error
 */
export function explain(error) {
  const text = error instanceof Refusal ? error.message : "the gateway can't be reached";
  return text.charAt(0).toUpperCase() + text.slice(1);
}
