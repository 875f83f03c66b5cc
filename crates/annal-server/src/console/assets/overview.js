// The first page: how much there is, of what, and whether anything is wrong.

import { events, names } from "./api.js";
import { activity, chart } from "./chart.js";
import { listConsumers, needsAttention } from "./consumers.js";
import { go, h, later, loader, remember, rest, url } from "./dom.js";
import { AXES, axisOf, card, choice, eventRow, eventTable } from "./parts.js";
import { heading, linkButton, note, number, tile } from "./parts.js";

/** @typedef {import("./api.js").Visit} Visit */
/** @typedef {Awaited<ReturnType<typeof names>>} Names */

const RANKED = 8;

/** @type {[string, string][]} */
const RANGES = [
  ["3600", "Hour"],
  ["86400", "Day"],
  ["2592000", "30 days"],
  ["", "All"],
];

export async function overview(/** @type {Visit} */ visit) {
  const { signal, caller } = visit;
  const limited = caller.categories.length > 0;
  const [latest, categories, types, consumers] = await Promise.all([
    events({ backwards: "true", limit: 8 }, signal),
    names("categories", {}, signal),
    limited ? null : names("types", {}, signal),
    listConsumers(signal).catch(() => null),
  ]);
  const [last] = latest.events;
  if (!last) return empty(visit);

  const visible = categories.names.reduce((sum, { count }) => sum + count, 0);
  const size = (/** @type {Names} */ { names, next }) => number(names.length) + (next ? "+" : "");
  const troubled = consumers?.filter(needsAttention).length;
  const health = troubled
    ? h("a", { href: "#/consumers", class: "bad" }, `${troubled} to look at`)
    : consumers?.length
      ? "none failing"
      : "none registered";
  const tiles = [
    tile("Events", number(limited ? visible : latest.head), limited ? "in reach" : "in the log"),
    tile("Last event", ago(last.recorded_at), eventTime(last.recorded_at)),
    tile("Categories", size(categories), types && `with ${size(types)} event types`),
    tile("Consumers", consumers ? number(consumers.length) : "?", consumers && health),
  ];
  const byCategory = ranking(categories, (prefix) => url("#/streams", { prefix }));
  const byType = types && ranking(types, (type) => url("#/tail", { type }));
  const newest = eventTable(h("tbody", {}, latest.events.map(eventRow)));
  return [
    heading("Overview", limited && `This token reaches only ${caller.categories.join(", ")}.`),
    h("div", { class: "tiles" }, tiles),
    overTime(visit),
    h(
      "div",
      { class: "columns even" },
      card("Categories", byCategory),
      card("Types", byType ?? note("Types are counted over all categories, beyond this token.")),
    ),
    card("Latest events", newest, linkButton("Follow live", "#/tail")),
  ];
}

const eventTime = (/** @type {string} */ text) =>
  `${text.slice(0, 10)} ${text.slice(11, 16)}\u00a0UTC`;

function ago(/** @type {string} */ text) {
  const minutes = Math.floor((Date.now() - Date.parse(text)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 120) return `${minutes} min ago`;
  return minutes < 2880
    ? `${Math.floor(minutes / 60)} h ago`
    : `${number(minutes / 1440)} days ago`;
}

function overTime(/** @type {Visit} */ { fields, signal }) {
  const wanted = { axis: axisOf(fields), seconds: fields.get("seconds") ?? "" };
  const place = h("div", { class: "chart-place" });
  const load = loader(place, signal);
  const draw = () =>
    load(async (signal) => {
      const found = await activity(wanted, signal);
      return found && chart(found);
    });
  const change = (/** @type {"axis" | "seconds"} */ name) => (/** @type {string} */ value) => {
    wanted[name] = value;
    remember("#/", wanted);
    void draw();
  };
  void draw();
  return card(
    "Events over time",
    place,
    choice("Time axis", AXES, wanted.axis, change("axis")),
    choice("Range", RANGES, wanted.seconds, change("seconds")),
  );
}

/**
 * @param {Names} listed
 * @param {(name: string) => string} address
 */
function ranking({ names, next }, address) {
  const sorted = names.toSorted((one, other) => other.count - one.count);
  const lines = sorted.map(({ name, count }) => {
    const link = h("a", { href: address(name) }, name);
    const line = h("li", {}, link, h("span", {}, number(count)));
    line.style.setProperty("--share", String(count / sorted[0].count));
    return line;
  });
  const list = (/** @type {Node[]} */ items) => h("ol", { class: "ranking" }, items);
  const more = lines.slice(RANKED);
  return [
    list(lines.slice(0, RANKED)),
    more.length > 0 && h("details", {}, h("summary", {}, `${more.length} more`), list(more)),
    next !== null && note(`Of the first ${number(names.length)} by name.`),
  ];
}

function empty(/** @type {Visit} */ { signal, caller }) {
  const server = new URL(".", location.href).href.slice(0, -1);
  const stream = `${caller.categories[0] ?? "account"}-7`;
  const event = { stream, type: "Opened", data: { owner: "Ann" } };
  const quoted = (/** @type {string} */ text) => `'${text.replaceAll("'", "'\\''")}'`;
  const curl = [
    `curl ${quoted(`${server}/v1/append`)}`,
    ...(caller.token ? ['-H "Authorization: Bearer $TOKEN"'] : []),
    `--json ${quoted(JSON.stringify({ events: [event] }))}`,
  ];
  const store = `--store ${caller.token ? `"${server.replace("//", "//$TOKEN@")}"` : server}`;
  const watch = later(signal, async () => {
    while (await rest(1000, signal)) {
      if ((await events({ limit: 1 }, signal)).events.length) go(location.hash || "#/");
    }
    return null;
  });
  watch.removeAttribute("aria-busy");
  return [
    heading("No events yet", "Add the first one, and this page shows it."),
    card("Over HTTP", h("pre", {}, curl.join(" \\\n  "))),
    card(
      "From the command line",
      h("pre", {}, `annal ${store} append ${quoted(stream)} Opened '{"owner":"Ann"}'`),
    ),
    card(
      "From a file of history",
      h("pre", {}, `annal ${store} import tickets.csv --stream 'ticket-{id}' --type '{activity}'`),
    ),
    watch,
  ];
}
