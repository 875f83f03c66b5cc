// The newest events, as they come.

import { Rejection, events, subscribe } from "./api.js";
import { form, go, h, problem, rest, show, url } from "./dom.js";
import { parseEvents } from "./json.js";
import { eventRow, eventTable, heading, note } from "./parts.js";

const FILTERS = { stream: "Stream", category: "Category", type: "Type", tag: "Tag" };
const KEPT_ROWS = 100;
const DRAW_MILLISECONDS = 200;
const RECONNECT_MILLISECONDS = 1000;

export async function tail(/** @type {import("./api.js").Visit} */ { fields, signal }) {
  const filters = Object.fromEntries(Object.keys(FILTERS).map((name) => [name, fields.get(name)]));
  const body = h("tbody");
  const [status, trouble] = [h("span", { role: "status" }), h("div")];
  const nothing = note("Nothing matches yet. New events will appear here.");
  /** Events' JSON, oldest first. Those that a burst pushes out are never parsed. @type {string[]} */
  let waiting = [];
  let [paused, connection] = [false, "Connecting"];

  function draw() {
    const state = paused && connection !== "Stopped" ? "Paused" : connection;
    if (status.textContent !== state) status.textContent = state;
    status.className = `state ${state.toLowerCase()}`;
    if (paused) return;
    for (const json of waiting.splice(0)) body.prepend(eventRow(parseEvents(json, 1)));
    while (body.rows.length > KEPT_ROWS) body.deleteRow(-1);
    nothing.hidden = body.rows.length > 0 || connection === "Stopped";
  }

  async function follow() {
    const page = await events({ ...filters, backwards: "true", limit: KEPT_ROWS / 2 }, signal);
    body.append(...page.events.map(eventRow));
    let after = page.head;
    do {
      try {
        for await (const batch of subscribe(filters, after, signal)) {
          connection = "Live";
          waiting = [...waiting, ...batch].slice(-KEPT_ROWS);
          if (batch.length) after = JSON.parse(batch[batch.length - 1]).position;
        }
      } catch (error) {
        if (error instanceof Rejection && error.status < 500) throw error;
      }
      connection = "Reconnecting";
    } while (await rest(RECONNECT_MILLISECONDS, signal));
  }

  follow().catch((error) => {
    connection = "Stopped";
    show(trouble, problem(error));
  });
  const drawing = setInterval(draw, DRAW_MILLISECONDS);
  signal.addEventListener("abort", () => clearInterval(drawing));
  const pause = h("button", {}, "Pause");
  pause.addEventListener("click", () => {
    paused = !paused;
    pause.textContent = paused ? "Resume" : "Pause";
    draw();
  });
  draw();
  nothing.hidden = true;
  return [
    heading("Live tail", `The newest ${KEPT_ROWS} events that match, newest first.`, status, pause),
    filterForm(filters),
    h("section", { class: "card" }, trouble, eventTable(body), nothing),
  ];
}

function filterForm(/** @type {Record<string, string | null>} */ filters) {
  const inputs = Object.entries(FILTERS).map(([name, label]) => {
    const input = h("input", { value: filters[name], placeholder: "any", autocapitalize: "off" });
    return { name, input, label: h("label", {}, label, input) };
  });
  const typed = () => Object.fromEntries(inputs.map(({ name, input }) => [name, input.value]));
  const labels = inputs.map(({ label }) => label);
  const apply = h("button", { class: "primary" }, "Filter");
  return form({ class: "card filters" }, () => go(url("#/tail", typed())), labels, apply);
}
