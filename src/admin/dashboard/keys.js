// The Gateway keys view: who may call, and making, changing, rotating and revoking a key.

/** @import { GatewayKey, Page, Team, View } from "./types.js" */
/** @import { Column } from "./parts.js" */
/** @import { Values } from "./terms.js" */
import { call } from "./api.js";
import { h } from "./dom.js";
import { date, words } from "./format.js";
import {
  badge,
  button,
  card,
  empty,
  field,
  heading,
  matches,
  menu,
  muted,
  table,
  withValue,
} from "./parts.js";
import {
  ChangeForm,
  changedTerms,
  noteUnpriced,
  RowEditor,
  refusal,
  TERM_COLUMNS,
  termFields,
  termValues,
} from "./terms.js";

const TONES = /** @type {const} */ ({ active: "good", expired: "warn", revoked: "plain" });
const OVERLAPS = { "1h": "For an hour", "24h": "For a day", "7d": "For a week", "": "No longer" };
/** With more keys than this, the list has a filter. */
const FEW_KEYS = 10;

/** The secret just made, until it is put away. */
let made = /** @type {{secret: string, key: GatewayKey, copied?: boolean} | null} */ (null);
let filter = "";
const creation = new ChangeForm();
const editor = new RowEditor();

/** @type {View} */
export async function keys(page) {
  /** @type {[GatewayKey[], Team[]]} */
  const [all, teams] = await Promise.all([call("GET", "keys"), call("GET", "teams")]);
  await noteUnpriced(all, "client");
  all.sort((a, b) => Number(b.state === "active") - Number(a.state === "active"));
  const setFilter = withValue((value) => {
    filter = value;
    page.redraw();
  });
  return (status) => [
    heading("Gateway keys"),
    secret(page),
    h("div", { id: "new-key" }, card("New key", null, creationForm(page, teams))),
    card(
      "Keys",
      muted(status.keys_required ? "Every caller needs one" : "Callers need none"),
      (all.length > FEW_KEYS || filter) &&
        h(
          "div.fields",
          {},
          field("Find a key", {
            type: "search",
            placeholder: "By name or team",
            value: filter,
            oninput: setFilter,
          }),
        ),
      all.length > 0
        ? table(
            columns(page),
            all.filter((key) => matches(`${key.name} ${key.team ?? ""}`, filter)),
            (key) => `client-${key.name}/${key.revoked ? key.last_four : ""}`,
            (key) => canChange(key) && (changeForm(key, page, teams) ?? rotationForm(key, page)),
          )
        : empty(
            "Give each person or program a key, to see what it spends and to cut it off. ",
            !status.keys_required && "Once one has been made, callers without a key are refused.",
          ),
    ),
  ];
}

/**
 * @param {Page} page
 * @returns {Column<GatewayKey>[]}
 */
function columns(page) {
  return [
    ["Name", (key) => [h("strong", {}, key.name), h("p.muted", {}, ending(key))], "name"],
    ["State", state, "whole-line"],
    ["Team and class", (key) => [key.team ?? muted("No team"), h("p.muted", {}, key.class)]],
    ...TERM_COLUMNS,
    ["Expires", (key) => (key.expires ? date(key.expires) : muted("Never"))],
    ["", (key) => canChange(key) && actions(key, page), "whole-line"],
  ];
}

/** @param {GatewayKey} key */
function canChange(key) {
  return key.source !== "config" && key.state !== "revoked";
}

/** @param {GatewayKey} key */
function ending(key) {
  return key.source === "config" ? "In the config" : h("code", {}, `kw_…${key.last_four}`);
}

/** @param {GatewayKey} key */
function state(key) {
  const refused = key.state === "active" ? refusal(key) : null;
  return [
    ...(refused ?? [badge(TONES[key.state], words(key.state))]),
    key.overlap_ends && h("p.muted", {}, `The old secret works until ${date(key.overlap_ends)}`),
  ];
}

/**
 * @param {GatewayKey} key
 * @param {Page} page
 */
function actions(key, page) {
  const { name } = key;
  const revoke = async () => {
    if (!confirm(`Revoke the key "${name}"? It stops working at once, and for good.`)) return;
    if (made?.key.name === name) made = null;
    await page.act("keys/revoke", { name });
  };
  const values = { ...termValues(key), team: key.team ?? "", expires: key.expires ?? "" };
  return h(
    "div.actions",
    {},
    editor.opener(page, "Change", name, values),
    editor.opener(page, "Rotate", name, {}),
    button("Revoke", revoke, { "aria-label": `Revoke ${name}` }),
  );
}

/** @param {Page} page */
function secret(page) {
  const current = made;
  if (!current) return null;
  const copy = async () => {
    await navigator.clipboard.writeText(current.secret);
    current.copied = true;
    page.redraw();
  };
  const putAway = () => {
    made = null;
    page.redraw();
  };
  return h(
    "div.notice.good.stack",
    { id: "secret", role: "status", tabindex: -1 },
    h("p", {}, "The key for ", h("strong", {}, current.key.name), ". It is shown only this once."),
    h(
      "div.row",
      {},
      h("code.secret", {}, current.secret),
      isSecureContext && button(current.copied ? "Copied" : "Copy", copy),
      button("Done", putAway),
    ),
  );
}

/**
 * @param {Values} values
 * @param {Team[]} teams
 */
function keyFields(values, teams) {
  // A team that has left the config stays on offer, or saving would take the key out of it.
  const names = new Set(["", ...teams.map(({ name }) => name), values.team ?? ""]);
  /** @type {[string, string][]} */
  const options = [...names].map((name) => [name, name || "No team"]);
  return [
    menu("Team", options, { name: "team", value: values.team }),
    field("Expires", { name: "expires", value: values.expires, placeholder: "Never, or: 30d" }),
    ...termFields(values),
  ];
}

/**
 * @param {Page} page
 * @param {Team[]} teams
 */
function creationForm(page, teams) {
  /** @param {Values} values */
  const create = async (values) => {
    made = await page.post("keys", { name: values.name, ...changedTerms(values, {}) });
    return "secret";
  };
  const name = field("Name", { name: "name", required: "", maxlength: 128, placeholder: "ci" });
  return creation.draw(page, "Create key", create, [name, ...keyFields({}, teams)]);
}

/**
 * @param {GatewayKey} key
 * @param {Page} page
 * @param {Team[]} teams
 */
function changeForm({ name }, page, teams) {
  return editor.draw(
    page,
    ["Change", name, "Save"],
    async (values, before) => {
      await page.post("keys/update", { name, ...changedTerms(values, before) });
      return undefined;
    },
    (before) => keyFields(before, teams),
  );
}

/**
 * @param {GatewayKey} key
 * @param {Page} page
 */
function rotationForm({ name }, page) {
  return editor.draw(
    page,
    ["Rotate", name, "Make a new secret"],
    async ({ overlap }) => {
      made = await page.post("keys/rotate", { name, overlap });
      return "secret";
    },
    () => [menu("The old secret works", OVERLAPS, { name: "overlap" })],
  );
}
