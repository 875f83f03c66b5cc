// What several pages show.

import { h, url } from "./dom.js";
import { coloured } from "./json.js";

/** @typedef {import("./dom.js").Content} Content */
/** @typedef {import("./api.js").Stored} Stored */

export const number = (/** @type {number} */ value) => Math.round(value).toLocaleString("en");

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** An RFC 3339 time in UTC, to the second. */
export const time = (/** @type {string} */ text) =>
  h("time", { datetime: text, title: text }, text.slice(0, 19).replace("T", " "));

export const note = (/** @type {Content[]} */ ...content) => h("p", { class: "note" }, ...content);

/** Whether a stream is one that Annal keeps for itself. */
export const isOwn = (/** @type {string} */ stream) => stream.startsWith("$");

export const streamLink = (/** @type {string} */ name) =>
  h("a", { href: url("#/stream", { name }) }, name);

/**
 * @param {number} position
 * @param {string} text
 */
export const eventLink = (position, text) => h("a", { href: url("#/event", { position }) }, text);

/**
 * @param {string} text
 * @param {string} href
 */
export const linkButton = (text, href) => h("a", { class: "button", href }, text);

/**
 * A page's title, with a line below it and controls beside it.
 * @param {string} title
 * @param {Content} [summary]
 * @param {Content[]} controls
 */
export function heading(title, summary, ...controls) {
  const text = h("div", {}, h("h1", { tabindex: -1 }, title), summary ? note(summary) : null);
  return h("div", { class: "heading" }, text, h("div", { class: "controls" }, ...controls));
}

/**
 * @param {string} title
 * @param {Content} content
 * @param {Content[]} controls
 */
export function card(title, content, ...controls) {
  const beside = h("div", { class: "controls" }, ...controls);
  const top = h("div", { class: "heading" }, h("h2", {}, title), beside);
  return h("section", { class: "card", "aria-label": title }, top, content);
}

/**
 * @param {string} label
 * @param {Content} value
 * @param {Content} [remark]
 */
export const tile = (label, value, remark) =>
  h("div", { class: "card tile" }, note(label), h("strong", {}, value), note(remark));

/**
 * Radio buttons in a row.
 * @param {string} label
 * @param {[value: string, text: string][]} options
 * @param {string} chosen
 * @param {(value: string) => void} choose
 */
export function choice(label, options, chosen, choose) {
  const buttons = options.map(([value, text]) => {
    const state = { checked: value === chosen, onchange: () => choose(value) };
    return h("label", {}, h("input", { type: "radio", name: label, ...state }), text);
  });
  return h("div", { class: "choice", role: "radiogroup", "aria-label": label }, buttons);
}

/** @type {[string, string][]} */
export const AXES = [
  ["recorded", "Recorded"],
  ["occurred", "Occurred"],
];

export const axisOf = (/** @type {URLSearchParams} */ fields) =>
  fields.get("axis") === "occurred" ? "occurred" : "recorded";

/**
 * @param {string} kind Its class.
 * @param {string[]} columns
 * @param {HTMLTableSectionElement} body
 */
export function table(kind, columns, body) {
  const titles = columns.map((title) => h("th", { scope: "col" }, title));
  return h("table", { class: kind }, h("thead", {}, h("tr", {}, titles)), body);
}

/** @param {Content[]} cells */
export const row = (...cells) =>
  h(
    "tr",
    {},
    cells.map((cell) => h("td", {}, cell)),
  );

/**
 * The start of an event's data.
 * @param {Stored} event
 * @param {number} limit
 */
export const preview = ({ data, content_type }, limit) =>
  data === undefined ? h("span", { class: "note" }, content_type) : coloured(data, { limit });

const BLOCK_CHARACTERS = 50_000;

/** JSON in full. Past a size that is quick to draw, the rest is a click away. */
export function block(/** @type {string} */ json) {
  const text = h("pre", {}, coloured(json, { limit: BLOCK_CHARACTERS, indented: true }));
  const onclick = () => text.replaceChildren(json);
  if (json.length > BLOCK_CHARACTERS) {
    text.append("\n", h("button", { onclick }, `Show all ${number(json.length)} characters`));
  }
  return text;
}

export const eventRow = (/** @type {Stored} */ event) =>
  row(
    number(event.position),
    eventLink(event.position, event.type),
    streamLink(event.stream),
    preview(event, 160),
    time(event.recorded_at),
  );

export const eventTable = (/** @type {HTMLTableSectionElement} */ body) =>
  table("events", ["Position", "Type", "Stream", "Data", "Recorded (UTC)"], body);
