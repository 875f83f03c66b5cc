// One stream as a timeline, at any time on either axis, beside its rows in keyed views.

import { events, get } from "./api.js";
import { activity } from "./chart.js";
import { form, h, later, loader, problem, remember, url } from "./dom.js";
import { AXES, axisOf, block, card, choice, counted, eventLink } from "./parts.js";
import { heading, linkButton, note, number, preview, time } from "./parts.js";

/** @typedef {import("./api.js").Visit} Visit */
/** @typedef {import("./api.js").Stored} Stored */
/** @typedef {{ name: string, axis: string, at: string, before: string | null }} Moment */

const PAGE = 50;
const SLIDER_STEPS = 100;

export async function stream(/** @type {Visit} */ visit) {
  const { fields, signal } = visit;
  const name = fields.get("name");
  const [last] = name ? (await events(newest(name, 1), signal)).events : [];
  if (!name || !last) {
    const search = h("a", { href: url("#/streams", { prefix: name }) }, "Search the streams");
    return heading(name ?? "Stream", ["There is no such stream. ", search]);
  }
  /** @type {Moment} */
  const moment = {
    name,
    axis: axisOf(fields),
    at: fields.get("at") ?? "",
    before: fields.get("before"),
  };
  const place = h("div");
  const load = loader(place, signal);
  const control = timeControl(moment, signal, () => {
    moment.before = null;
    remember("#/stream", moment);
    void load((signal) => timeline({ ...moment }, signal));
  });
  await load((signal) => timeline({ ...moment }, signal));
  const views = later(signal, () => viewRows(name, visit));
  return [
    heading(
      name,
      [`${counted(last.version, "event")}, the last recorded `, time(last.recorded_at), " UTC"],
      linkButton("Follow live", url("#/tail", { stream: name })),
    ),
    h(
      "div",
      { class: "columns aside" },
      h("div", { class: "stack" }, control, card("Timeline", place)),
      card("In keyed views, now", views),
    ),
  ];
}

/**
 * @param {string} stream
 * @param {number} limit
 */
const newest = (stream, limit) => ({ stream, limit, backwards: "true" });

// Events of one append can be microseconds apart, which a `Date` cannot tell.
const micros = (/** @type {string} */ text) =>
  Date.parse(`${text.slice(0, 19)}Z`) * 1000 + Number(text.slice(20, 26));

/**
 * @param {number} value
 * @param {boolean} precise
 */
function timeText(value, precise) {
  const seconds = Math.floor(value / 1e6);
  const fraction = precise ? `.${String(value - seconds * 1e6).padStart(6, "0")}` : "";
  return `${new Date(seconds * 1000).toISOString().slice(0, 19)}${fraction}Z`;
}

/**
 * @param {Moment} moment Changed in place.
 * @param {AbortSignal} signal
 * @param {() => void} changed
 */
function timeControl(moment, signal, changed) {
  let span = { first: "", last: "" };
  const slider = h("input", { type: "range", max: SLIDER_STEPS, "aria-label": "Go back in time" });
  const text = h("input", { value: moment.at, placeholder: "now", "aria-label": "As of (UTC)" });
  const ends = h("div", { class: "ends note" });
  const loadEnds = loader(ends, signal);

  function placeSlider() {
    const [first, last] = [micros(span.first), micros(span.last)];
    const at = moment.at.includes(".") ? micros(moment.at) : Date.parse(moment.at) * 1000;
    const share = (at - first) / (last - first);
    slider.valueAsNumber = SLIDER_STEPS * (Number.isFinite(share) ? share : 1);
  }
  function set(/** @type {string} */ at) {
    text.value = moment.at = at;
    slider.setAttribute("aria-valuetext", at || "now");
    changed();
  }
  function type(/** @type {string} */ at) {
    set(at);
    placeSlider();
  }
  const measure = () =>
    loadEnds(async (signal) => {
      span = (await activity({ stream: moment.name, axis: moment.axis }, signal)) ?? span;
      slider.disabled = span.first === span.last;
      placeSlider();
      return [time(span.first), time(span.last)];
    });
  slider.addEventListener("input", () => {
    const [first, step] = [micros(span.first), slider.valueAsNumber];
    const length = (micros(span.last) - first) / SLIDER_STEPS;
    const at = step === 0 ? span.first : timeText(first + Math.ceil(step * length), length < 1e6);
    set(step === SLIDER_STEPS ? "" : at);
  });
  function turn(/** @type {string} */ axis) {
    moment.axis = axis;
    changed();
    void measure();
  }
  slider.disabled = true;
  placeSlider();
  void measure();
  const exact = form(
    { class: "controls as-of" },
    () => type(text.value.trim()),
    text,
    h("button", {}, "Show"),
    h("button", { type: "button", onclick: () => type("") }, "Now"),
  );
  return card("Go back in time", [slider, ends, exact], choice("Axis", AXES, moment.axis, turn));
}

/**
 * @param {Moment} moment
 * @param {AbortSignal} signal
 */
async function timeline(moment, signal) {
  const { name, axis, at, before } = moment;
  const page = await events({ ...newest(name, PAGE), [`${axis}_by`]: at, before }, signal);
  const meaning = axis === "recorded" ? "the store knew" : "had happened";
  const to = (/** @type {number | null} */ before) => url("#/stream", { ...moment, before });
  return [
    at !== "" && h("p", { class: "past", role: "status" }, `Only what ${meaning} by ${at}.`),
    page.events.length === 0 && note("Nothing by then."),
    h("ol", { class: "timeline" }, ...page.events.map((event) => entry(event, axis))),
    h(
      "div",
      { class: "controls pages" },
      before !== null && linkButton("Newest", to(null)),
      page.next !== null && linkButton("Older", to(page.next)),
    ),
  ];
}

/**
 * @param {Stored} event
 * @param {string} axis
 */
function entry(event, axis) {
  const { recorded_at, occurred_at } = event;
  const [at, other, otherName] =
    axis === "recorded"
      ? [recorded_at, occurred_at, "occurred"]
      : [occurred_at, recorded_at, "recorded"];
  const href = url("#/stream", { name: event.stream, axis, at });
  const back = h("a", { href, class: "note", title: "Go back to this time" }, time(at));
  const differs = at.slice(0, 19) !== other.slice(0, 19);
  return h(
    "li",
    {},
    h("span", { class: "version", title: "Its version" }, number(event.version)),
    h("div", { class: "line" }, eventLink(event.position, event.type), back),
    event.data !== "null" && event.data !== "{}" && h("div", {}, preview(event, 600)),
    differs && note(`${otherName} `, time(other)),
  );
}

/**
 * @param {string} stream
 * @param {Visit} visit
 */
async function viewRows(stream, { caller, signal }) {
  if (!caller.rights.includes("personal")) {
    return note("Rows may hold personal data, so they need a token with the personal right.");
  }
  /** @type {{ view: string, key: string, row: string | null, position: number, problem: string | null }[]} */
  const views = await get("console/rows", { stream }, signal);
  if (views.length === 0) return note("No keyed view reads this stream.");
  return views.map(({ view, key, row, position, problem: fault }) => [
    h("h3", {}, h("a", { href: url("#/consumer", { name: view }) }, view)),
    fault !== null && problem(fault),
    row !== null && note("The row under ", h("code", {}, key), `, at position ${number(position)}`),
    row !== null && block(row),
    row === null && fault === null && note("No row has this stream's name or id as its key."),
  ]);
}
