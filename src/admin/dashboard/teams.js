// The Teams view: what each team has spent, and making, changing and deleting one.

/** @import { Page, Team, View } from "./types.js" */
/** @import { Column } from "./parts.js" */
/** @import { Values } from "./terms.js" */
import { call, withQuery } from "./api.js";
import { h } from "./dom.js";
import { badge, button, card, empty, field, heading, muted, table } from "./parts.js";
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

const MOST_MEMBERS = 8;

const creation = new ChangeForm();
const editor = new RowEditor();

/** @type {View} */
export async function teams(page) {
  /** @type {Team[]} */
  const all = await call("GET", "teams");
  await noteUnpriced(all, "team");
  const spend = withQuery("#usage", { by: "team,client", since: "30d" });
  return () => [
    heading("Teams"),
    h("div", { id: "new-team" }, card("New team", null, creationForm(page))),
    card(
      "All teams",
      h("a", { href: spend }, "Spend by team and client"),
      all.length > 0
        ? table(
            columns(page),
            all,
            (team) => `team-${team.name}`,
            (team) => changeForm(team, page),
          )
        : empty("A team's keys share its budget, limits and models, beside their own."),
    ),
  ];
}

/**
 * @param {Page} page
 * @returns {Column<Team>[]}
 */
function columns(page) {
  return [
    [
      "Name",
      ({ name, source }) => [
        h("strong", {}, name),
        source === "config" && h("p.muted", {}, "In the config"),
      ],
      "name",
    ],
    ["State", (team) => refusal(team) ?? badge("good", "Active"), "whole-line"],
    ["Members", members, "whole-line"],
    ["Class", (team) => team.class ?? muted("Default")],
    ...TERM_COLUMNS,
    ["", (team) => team.source !== "config" && actions(team, page), "whole-line"],
  ];
}

/** @param {Team} team */
function members({ members }) {
  const others = members.length - MOST_MEMBERS;
  return [
    members.slice(0, MOST_MEMBERS).join(", ") || muted("None"),
    others > 0 && muted(` and ${others} more`),
  ];
}

/**
 * @param {Team} team
 * @param {Page} page
 */
function actions(team, page) {
  const { name } = team;
  const remove = async () => {
    if (confirm(`Delete the team "${name}"?`)) await page.act("teams/delete", { name });
  };
  return h(
    "div.actions",
    {},
    editor.opener(page, "Change", name, termValues(team)),
    button("Delete", remove, { "aria-label": `Delete ${name}` }),
  );
}

/** @param {Page} page */
function creationForm(page) {
  /** @param {Values} values */
  const create = async (values) => {
    await page.post("teams", { name: values.name, ...changedTerms(values, {}) });
    return `Change-${values.name}`;
  };
  const name = field("Name", {
    name: "name",
    required: "",
    maxlength: 128,
    placeholder: "research",
  });
  return creation.draw(page, "Create team", create, [name, ...termFields({})]);
}

/**
 * @param {Team} team
 * @param {Page} page
 */
function changeForm({ name }, page) {
  return editor.draw(
    page,
    ["Change", name, "Save"],
    async (values, before) => {
      await page.post("teams/update", { name, ...changedTerms(values, before) });
      return undefined;
    },
    termFields,
  );
}
