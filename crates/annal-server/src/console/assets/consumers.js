// Consumers: how far each is, what holds it up, and orders to it.

import { get, post } from "./api.js";
import { h, problem, rest, show, url } from "./dom.js";
import { card, counted, eventLink, heading, note, number } from "./parts.js";
import { row, streamLink, table, tile, time } from "./parts.js";

/** @typedef {import("./api.js").Visit} Visit */
/** @typedef {import("./dom.js").Content} Content */
/** @typedef {{ stream: string, version: number, position: number }} Place */
/** @typedef {{ event: Place, cause: string, attempts: number }} Parked */
/**
 * @typedef {object} Consumer
 * @property {string} name
 * @property {string} kind
 * @property {number} position
 * @property {number} lag
 * @property {string} state
 * @property {string | null} error
 * @property {number | null} rebuilt_to
 * @property {number} parked
 * @property {{ event: Place, reason: string, at: string }[]} skips
 */
/** @typedef {(text: string, order: string, options?: Order) => Content} Button */
/** @typedef {{ body?: object, question?: string, label?: string }} Order */

const REFRESH_MILLISECONDS = 1000;
const LISTED_PARKED = 200;

/** @type {(signal: AbortSignal) => Promise<Consumer[]>} */
export const listConsumers = async (signal) => (await get("v1/consumers", {}, signal)).consumers;

export const needsAttention = (/** @type {Consumer} */ { error, state, lag }) =>
  error !== null || state === "failed" || (state === "stopped" && lag > 0);

/**
 * Shows an answer, and again whenever it changes while the tab is in view.
 * @template Answer
 * @param {AbortSignal} signal
 * @param {() => Promise<Answer>} ask
 * @param {(answer: Answer) => Content} draw
 */
async function refreshed(signal, ask, draw) {
  const [place, trouble] = [h("div", { class: "stack" }), h("div", { class: "trouble" })];
  let shown = "";
  async function refresh() {
    const answer = await ask();
    show(trouble, null);
    // A button that is replaced while it is pressed would lose its click.
    if (JSON.stringify(answer) === shown || place.matches(":active")) return;
    show(place, draw(answer));
    shown = JSON.stringify(answer);
  }
  await refresh();
  void (async () => {
    while (await rest(REFRESH_MILLISECONDS, signal)) {
      if (!document.hidden) await refresh().catch((error) => show(trouble, problem(error)));
    }
  })();
  return [trouble, place];
}

const stateOf = (/** @type {Consumer} */ { state }) =>
  h("span", { class: `state ${state}` }, state);

function rebuildProgress(/** @type {Consumer} */ { rebuilt_to, position, lag }) {
  if (rebuilt_to === null) return null;
  const max = Math.max(position + lag, 1);
  const bar = h("progress", { value: rebuilt_to, max, "aria-label": "Rebuild" });
  return h("div", {}, bar, note(`Rebuilt to ${number(rebuilt_to)} of ${number(max)}`));
}

export async function consumers(/** @type {Visit} */ { signal }) {
  const line = (/** @type {Consumer} */ it) =>
    row(
      [h("a", { href: url("#/consumer", { name: it.name }) }, it.name), note(it.kind)],
      stateOf(it),
      number(it.lag),
      h("span", { class: it.parked > 0 && "bad" }, number(it.parked)),
      [rebuildProgress(it), it.error !== null && h("p", { class: "bad" }, it.error)],
    );
  function draw(/** @type {Consumer[]} */ all) {
    const columns = ["Consumer", "State", "Lag", "Parked", "Remarks"];
    const urgent = (/** @type {Consumer} */ it) => Number(needsAttention(it));
    const rows = all.toSorted((one, other) => urgent(other) - urgent(one)).map(line);
    const none = note("None yet. Each appears here once an application has started it.");
    const list = all.length ? table("consumers", columns, h("tbody", {}, rows)) : none;
    return h("section", { class: "card" }, list);
  }
  return [
    heading("Consumers", "Views, projections, reactors, processes and groups."),
    await refreshed(signal, () => listConsumers(signal), draw),
  ];
}

export async function consumer(/** @type {Visit} */ { fields, signal, caller }) {
  const name = fields.get("name") ?? "";
  const path = `v1/consumers/${encodeURIComponent(name)}`;
  const outcome = h("div", { class: "trouble" });
  const mayOrder = caller.rights.includes("admin");

  /** @type {Button} */
  function button(text, order, { body = {}, question, label = text } = {}) {
    async function onclick() {
      if (question && !confirm(question)) return;
      const done = () => h("p", { class: "past", role: "status" }, `${label}: requested.`);
      show(outcome, await post(`${path}/${order}`, body).then(done, problem));
    }
    return mayOrder && h("button", { onclick, "aria-label": label }, text);
  }
  async function ask() {
    /** @type {Consumer} */
    const status = await get(path, {}, signal);
    /** @type {Parked[]} */
    const parked = status.parked ? (await get(`${path}/parked`, {}, signal)).parked : [];
    return { status, parked };
  }
  const draw = (/** @type {Awaited<ReturnType<typeof ask>>} */ { status, parked }) => [
    heading(
      name,
      `A ${status.kind}.${mayOrder ? "" : " Operating it needs a token with the admin right."}`,
      orders(status, button),
    ),
    outcome,
    h(
      "div",
      { class: "tiles" },
      tile("State", stateOf(status)),
      tile("Position", number(status.position)),
      tile("Lag", number(status.lag), "positions behind"),
      tile("Parked", number(status.parked)),
    ),
    status.rebuilt_to !== null && card("Rebuild", rebuildProgress(status)),
    status.error !== null && card("Error", h("p", { class: "bad" }, status.error)),
    parked.length > 0 && parkedEvents(parked, button),
    status.skips.length > 0 && skippedEvents(status),
  ];
  return refreshed(signal, ask, draw);
}

/**
 * @param {Consumer} status
 * @param {Button} button
 */
function orders({ name, kind, state }, button) {
  const question = `Build ${name} anew from the whole log? Its rows go on answering meanwhile.`;
  return [
    state === "failed" && button("Try again", "resume"),
    state === "paused" ? button("Resume", "resume") : button("Pause", "pause"),
    (kind === "view" || kind === "projection") && button("Rebuild", "rebuild", { question }),
  ];
}

const placeOf = (/** @type {Place} */ { stream, position }) => [
  eventLink(position, `#${number(position)}`),
  " in ",
  streamLink(stream),
];

/**
 * @param {Parked[]} parked
 * @param {Button} button
 */
function parkedEvents(parked, button) {
  /** @type {(what: string, body: object, suffix: string) => Content} */
  const buttons = (what, body, suffix) => [
    button(`Retry${suffix}`, "parked/retry", { body, label: `Retry ${what}` }),
    button(`Discard${suffix}`, "parked/discard", {
      body,
      label: `Discard ${what}`,
      question: `Discard ${what}? What is discarded is never handled.`,
    }),
  ];
  const rows = parked.slice(0, LISTED_PARKED).map(({ event, cause, attempts }) => {
    const own = buttons(`event ${event.position}`, { position: event.position }, "");
    const why = [cause, note(`after ${counted(attempts, "attempt")}`)];
    return row(placeOf(event), why, h("div", { class: "controls" }, own));
  });
  const list = table("parked", ["Event", "Cause", "Actions"], h("tbody", {}, rows));
  const more =
    parked.length > LISTED_PARKED && note(`Only the oldest ${LISTED_PARKED} are listed.`);
  return card("Parked events", [list, more], buttons("all parked events", { all: true }, " all"));
}

function skippedEvents(/** @type {Consumer} */ { skips }) {
  const rows = skips.map(({ event, reason, at }) => row(placeOf(event), reason, time(at)));
  const columns = ["Event", "Reason", "Decided (UTC)"];
  return card("Skipped events", table("parked", columns, h("tbody", {}, rows)));
}
