// JSON as it was stored. `JSON.parse` would round long numbers, drop the zeros of 700.00 and
// reorder keys, so payloads stay text from the server's answer to the screen.

import { h } from "./dom.js";

/**
 * Each token of valid JSON, with where it starts.
 * @param {string} json
 * @returns {Generator<[string, number]>}
 */
function* tokens(json) {
  const next = /[{}[\],:"]|[^\s{}[\],:"]+/g;
  for (let found; (found = next.exec(json));) {
    let end = next.lastIndex;
    if (found[0] === '"') {
      while (end < json.length && json[end] !== '"') end += json[end] === "\\" ? 2 : 1;
      next.lastIndex = ++end;
    }
    yield [json.slice(found.index, end), found.index];
  }
}

const opens = (/** @type {string} */ token) => token === "{" || token === "[";
const closes = (/** @type {string} */ token) => token === "}" || token === "]";

/**
 * Parses JSON whose events are `depth` levels down, and leaves their data and metadata as text.
 * @param {string} json
 * @param {number} depth
 */
export function parseEvents(json, depth) {
  let [quoted, copied, level, previous, start] = ["", 0, 0, "", -1];
  for (const [token, index] of tokens(json)) {
    if (level === depth && token === ":" && /^"(meta)?data"$/.test(previous)) {
      start = index + 1;
    } else if (level === depth && start >= 0 && (token === "," || token === "}")) {
      quoted += json.slice(copied, start) + JSON.stringify(json.slice(start, index));
      [copied, start] = [index, -1];
    }
    level += Number(opens(token)) - Number(closes(token));
    previous = token;
  }
  return JSON.parse(quoted + json.slice(copied));
}

/** A number with the digits that the server sent. */
export class Digits {
  constructor(/** @type {string} */ text) {
    this.text = text;
  }

  toString() {
    return this.text;
  }
}

/**
 * Parses the answer to an SQL query.
 * @param {string} json
 * @returns {{ columns: string[], rows: (string | Digits | null)[][] }}
 */
export function parseTable(json) {
  /** @type {(string | Digits | null)[][]} */
  const rows = [];
  const columns = [];
  let level = 0;
  for (const [token] of tokens(json)) {
    level += Number(opens(token)) - Number(closes(token));
    if (level === 3 && token === "[") rows.push([]);
    else if (level === 2 && token[0] === '"') columns.push(JSON.parse(token));
    else if (level === 3 && token !== ",") {
      rows.at(-1)?.push(/^[-\d]/.test(token) ? new Digits(token) : JSON.parse(token));
    }
  }
  return { columns, rows };
}

/** Deeper levels are not indented further, or a payload could fill the memory with spaces. */
const INDENTS = 16;

/**
 * JSON in colour, cut off after `limit` characters.
 * @param {string} json
 * @param {{ limit: number, indented?: boolean }} options
 */
export function coloured(json, { limit, indented = false }) {
  const code = h("code", { class: "json" });
  let [level, previous] = [0, ""];
  for (const [token] of tokens(json.slice(0, limit))) {
    level -= Number(closes(token));
    const breaks = previous === "," || opens(previous) !== closes(token);
    if (breaks && indented) code.append(`\n${"  ".repeat(Math.min(level, INDENTS))}`);
    else if (previous === "," || previous === ":") code.append(" ");
    level += Number(opens(token));
    if (token === ":") code.lastElementChild?.setAttribute("class", "key");
    const kind = token[0] === '"' ? "string" : /^[-\w]/.test(token) && "literal";
    code.append(kind ? h("span", { class: kind }, token) : token);
    previous = token;
  }
  if (json.length > limit) code.append(" …");
  return code;
}
