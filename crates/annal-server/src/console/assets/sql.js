// Questions in SQL, with the answer as a table or a CSV file.

import { post } from "./api.js";
import { form, h, loader, url } from "./dom.js";
import { Digits, parseTable } from "./json.js";
import { card, counted, eventLink, heading, note, number, streamLink, table } from "./parts.js";

/** @typedef {ReturnType<typeof parseTable>} Table */
/** @typedef {Table["rows"][number][number]} Cell */

const SHOWN_ROWS = 500;
const SHOWN_CHARACTERS = 1000;

const EXAMPLES = {
  "Latest events":
    "SELECT position, stream, type, occurred_at, data\nFROM events\nORDER BY position DESC\nLIMIT 20",
  "Events by type":
    "SELECT type, count(*) AS events\nFROM events\nGROUP BY type\nORDER BY events DESC",
  "Longest streams":
    "SELECT stream, max(version) AS events\nFROM events\nGROUP BY stream\nORDER BY events DESC\nLIMIT 20",
};

export async function sql(/** @type {import("./api.js").Visit} */ { fields, signal }) {
  const given = fields.get("query");
  const manner = { rows: 6, spellcheck: "false", autocapitalize: "off", "aria-label": "Query" };
  const editor = h("textarea", manner, given ?? EXAMPLES["Latest events"]);
  const answer = h("div");
  const load = loader(answer, signal);
  const ask = () => load((signal) => run(editor.value, signal));
  function submit() {
    const address = url("#/sql", { query: editor.value });
    if (address !== location.hash) history.pushState(null, "", address);
    void ask();
  }
  editor.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
    if (key === "Enter" && (ctrlKey || metaKey)) submit();
  });
  if (given) void ask();
  const examples = Object.entries(EXAMPLES).map(([title, query]) =>
    h("a", { class: "tag", href: url("#/sql", { query }) }, title),
  );
  const start = [h("button", { class: "primary" }, "Run"), note("Ctrl+Enter")];
  const columns =
    "position, stream, category, version, id, type, tags, recorded_at, occurred_at, data, metadata";
  return [
    heading("SQL", ["One SELECT in SQLite's dialect. The log is ", h("code", {}, "events"), "."]),
    form(
      { class: "card stack" },
      submit,
      editor,
      h(
        "div",
        { class: "heading" },
        h("div", { class: "controls" }, start),
        h("div", {}, examples),
      ),
      note(`Columns: ${columns}. Read a field with `, h("code", {}, "data ->> 'name'"), "."),
    ),
    answer,
  ];
}

/**
 * @param {string} query
 * @param {AbortSignal} signal
 */
async function run(query, signal) {
  const began = performance.now();
  const answer = parseTable(await (await post("v1/sql", { query }, signal)).text());
  const took = note(`${number(performance.now() - began)} ms`);
  const { columns, rows } = answer;
  const lines = rows
    .slice(0, SHOWN_ROWS)
    .map((cells) => h("tr", {}, ...cells.map((value, index) => cell(value, columns[index]))));
  const grid = table("answer", columns, h("tbody", {}, lines));
  grid.querySelectorAll("th").forEach((title, index) => {
    title.classList.toggle("digits", rows[0]?.[index] instanceof Digits);
  });
  return card(
    counted(rows.length, "row"),
    [
      h("div", { class: "scroll", tabindex: 0, role: "group", "aria-label": "Answer" }, grid),
      rows.length > SHOWN_ROWS && note(`These are the first ${SHOWN_ROWS}. The file has them all.`),
    ],
    took,
    h("button", { onclick: () => download(answer) }, "Download CSV"),
  );
}

/**
 * @param {Cell} value
 * @param {string} column
 */
function cell(value, column) {
  if (value === null) return h("td", { class: "note" }, "null");
  if (value instanceof Digits) {
    const link = column === "position" && eventLink(Number(value.text), value.text);
    return h("td", { class: "digits" }, link || value.text);
  }
  const text = value.length > SHOWN_CHARACTERS ? `${value.slice(0, SHOWN_CHARACTERS)} …` : value;
  return h("td", {}, column === "stream" ? streamLink(value) : text);
}

/** Text that a spreadsheet could take for a formula gets an apostrophe, as in exports. */
function csvField(/** @type {Cell} */ value) {
  if (typeof value !== "string") return value?.text ?? "";
  const isFormula = /^([\t\r]|\s*[=+\-@＝＋－＠])/.test(value) && !/^-\d+(\.\d+)?$/.test(value);
  return `"${isFormula ? "'" : ""}${value.replaceAll('"', '""')}"`;
}

function download(/** @type {Table} */ { columns, rows }) {
  const lines = [columns, ...rows].map((cells) => `${cells.map(csvField).join(",")}\r\n`);
  // Without the mark, Excel would not read it as UTF-8.
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  h("a", { href, download: "annal.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
