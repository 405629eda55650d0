// Chooses the view, keeps it up to date, and handles signing in.

/** @import { Draw, Page, Place, Status, View } from "./types.js" */
import { call, explain, Refusal, withQuery } from "./api.js";
import { batches } from "./batches.js";
import { find, h, render } from "./dom.js";
import { clock, date, wait } from "./format.js";
import { keys } from "./keys.js";
import { overview } from "./overview.js";
import { card, empty } from "./parts.js";
import { providers } from "./providers.js";
import { requests } from "./requests.js";
import { teams } from "./teams.js";
import { usage } from "./usage.js";

const REFRESH_MS = 1000;
/** A view that is slow to fetch is fetched less often, so that it takes a small share of a core. */
const PAUSE_PER_MS_TAKEN = 5;
const LONGEST_PAUSE_MS = 15_000;
const TOAST_MS = 6000;
/** @type {Map<string, View>} */
const VIEWS = new Map(
  Object.entries({ overview, providers, requests, usage, batches, keys, teams }),
);

/** @type {{name: string, status: Status, draw: Draw, time: number} | null} */
let shown = null;
/** Numbers the refreshes, so that a slow one can't overwrite a later one. */
let latest = 0;
let timer = 0;
let toastTimer = 0;
/**
 * While a change waits for the admin token: the function that tells it whether to go on.
 * @type {((isSignedIn: boolean) => void) | null}
 */
let waitingChange = null;

/** @type {Page} */
const page = {
  refresh,
  redraw() {
    if (!shown) return;
    const { name, status, draw } = shown;
    render(find("#view"), [h("div.stack", { id: `view-${name}` }, draw(status))]);
  },
  go(view, query) {
    const hash = withQuery(`#${view}`, query);
    if (location.hash !== hash) history.pushState(null, "", hash);
    return refresh();
  },
  async post(route, body) {
    try {
      return await call("POST", route, body);
    } catch (error) {
      if (!(error instanceof Refusal) || error.status !== 401) throw error;
      if (!(await askForToken())) throw new Refusal(401, "nothing was changed");
      return call("POST", route, body);
    }
  },
  async act(route, body) {
    await page.post(route, body).catch((error) => toast(explain(error)));
    await refresh();
  },
};

/**
 * Reads an address such as `#requests?client=ci` or `#requests/ID`.
 * @returns {Place}
 */
function currentPlace() {
  const [, view = "", item = "", query] = location.hash.match(/^#(\w*)\/?([^?]*)\??(.*)/) ?? [];
  return {
    view: VIEWS.has(view) ? view : "overview",
    item,
    query: Object.fromEntries(new URLSearchParams(query)),
    isRepeat: false,
  };
}

/** @param {boolean} [isRepeat] The timer asks, and not the operator. */
async function refresh(isRepeat = false) {
  clearTimeout(timer);
  const turn = ++latest;
  const began = performance.now();
  const place = { ...currentPlace(), isRepeat };
  const name = place.view;
  if (!isRepeat) find("#view").ariaBusy = "true";
  try {
    /** @type {Status} */
    const status = await call("GET", "status");
    const draw = await (VIEWS.get(name) ?? overview)(page, place).catch(failedView);
    if (turn !== latest) return;
    shown = { name, status, draw, time: Date.now() };
    showFrame(name, status);
    page.redraw();
  } catch (error) {
    if (turn !== latest) return;
    if (error instanceof Refusal && error.status === 401) return showSignIn();
    showTrouble(error);
  } finally {
    if (turn === latest) find("#view").ariaBusy = null;
  }
  const pause = Math.min((performance.now() - began) * PAUSE_PER_MS_TAKEN, LONGEST_PAUSE_MS);
  if (!document.hidden) timer = setTimeout(() => refresh(true), Math.max(pause, REFRESH_MS));
}

/**
 * @param {unknown} error
 * @returns {Draw}
 */
function failedView(error) {
  if (!(error instanceof Refusal) || error.status === 401) throw error;
  return () => [card("This view can't be shown", null, empty(explain(error)))];
}

/**
 * @param {string} name
 * @param {Status} status
 */
function showFrame(name, status) {
  find("#sign-in").hidden = !waitingChange;
  find("nav").hidden = false;
  find("#sign-out").hidden = !status.signed_in;
  for (const link of find("nav").querySelectorAll("a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  }
  document.body.classList.remove("stale");
  render(find("#pulse"), [h("span.dot.good.muted", {}, "Live")]);

  const { last } = status.reloads;
  const failed = `The old config is still in use, as the reload failed: ${last?.error}`;
  render(find("#notices"), [
    last?.error && h("p.notice.bad", {}, failed),
    ...status.warnings.map((warning) => h("p.notice.warn", {}, warning)),
  ]);
  const up = wait(status.uptime_seconds * 1000);
  const reload = last
    ? `last reload ${last.error ? "failed" : "succeeded"}, ${date(last.time)}`
    : "no reload yet";
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  render(find("footer"), [
    `keyweir ${status.version} on ${status.listen} · up ${up} · ${reload} · `,
    `times without a zone are in ${zone}`,
  ]);
}

/** @param {unknown} error */
function showTrouble(error) {
  const age = shown ? ` This is how it stood at ${clock(shown.time)}.` : "";
  document.body.classList.add("stale");
  render(find("#pulse"), [h("span.dot.bad.muted", {}, "Offline")]);
  render(find("#notices"), [h("p.notice.bad", {}, `${explain(error)}.${age} Trying again…`)]);
}

function showSignIn() {
  endAsking(false);
  shown = null;
  for (const part of ["#view", "#notices", "#pulse", "footer"]) render(find(part), []);
  find("nav").hidden = true;
  find("#sign-out").hidden = true;
  find("#sign-in").hidden = false;
  find("#sign-in [name=token]").focus();
}

/**
 * Shows the form above the view, which stays as it is.
 * @returns {Promise<boolean>} Whether the operator signed in.
 */
function askForToken() {
  const asker = document.activeElement;
  waitingChange?.(false);
  find("#cancel").hidden = false;
  find("#sign-in").hidden = false;
  find("#sign-in [name=token]").focus();
  return new Promise((resolve) => {
    waitingChange = (isSignedIn) => {
      if (asker instanceof HTMLElement) asker.focus();
      resolve(isSignedIn);
    };
  });
}

/** @param {boolean} isSignedIn */
function endAsking(isSignedIn) {
  waitingChange?.(isSignedIn);
  waitingChange = null;
  find("#cancel").hidden = true;
}

/** @param {SubmitEvent} event */
async function signIn(event) {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  try {
    await call("POST", "session", Object.fromEntries(new FormData(form)));
    form.reset();
    render(find("#sign-in .problem"), []);
    endAsking(true);
    await refresh();
  } catch (error) {
    render(find("#sign-in .problem"), [`${explain(error)}.`]);
  }
}

async function signOut() {
  try {
    await call("DELETE", "session");
    // Nothing that the page has read stays in its memory.
    location.reload();
  } catch (error) {
    toast(explain(error));
  }
}

/** @param {string} text */
function toast(text) {
  render(find("#toast"), [text]);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => render(find("#toast"), []), TOAST_MS);
}

/** Changing back to the system's theme follows the system again. */
function switchTheme() {
  const other = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  const root = document.documentElement.dataset;
  root.theme = root.theme === other ? "" : other;
  localStorage.setItem("theme", root.theme);
}

/**
 * The second click of a double click would act again, or on whatever has moved under the pointer.
 * @param {MouseEvent} event
 */
function ignoreSecondClick(event) {
  if (event.detail < 2 || !(event.target instanceof HTMLButtonElement)) return;
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("click", ignoreSecondClick, { capture: true });
find("#sign-in").addEventListener("submit", signIn);
find("#cancel").addEventListener("click", () => endAsking(false));
find("#sign-out").addEventListener("click", signOut);
find("#theme").addEventListener("click", switchTheme);
addEventListener("hashchange", () => refresh());
document.addEventListener("visibilitychange", () => refresh(true));
void refresh();
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
