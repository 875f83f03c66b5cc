// The list of streams, searched and paged by the index.

import { names } from "./api.js";
import { form, h, loader, remember, url } from "./dom.js";
import { counted, heading, isOwn, linkButton, note, streamLink } from "./parts.js";

const PAGE = 50;
const SEARCHED_CATEGORIES = 20;

export async function streams(/** @type {import("./api.js").Visit} */ { fields, signal }) {
  const results = h("section", { class: "card" });
  const load = loader(results, signal);
  const input = h("input", {
    type: "search",
    value: fields.get("prefix"),
    placeholder: "The start of a name or id",
    "aria-label": "Search streams",
    autocapitalize: "off",
    oninput: search,
  });
  function search() {
    remember("#/streams", { prefix: input.value });
    void load((signal) => list(input.value, null, signal));
  }
  await load((signal) => list(input.value, fields.get("after"), signal));
  return [heading("Streams", null, form({ class: "wide" }, search, input)), results];
}

/**
 * @param {string} prefix
 * @param {string | null} after
 * @param {AbortSignal} signal
 */
async function list(prefix, after, signal) {
  const page = await pageOfStreams(prefix, after, signal);
  const byId = page.names.length === 0 && prefix !== "" && after === null;
  const found = byId ? await withId(prefix, signal) : page.names;
  if (found.length === 0) {
    return note(prefix ? `No stream begins with “${prefix}”.` : "There are no streams yet.");
  }
  const lines = found.map(({ name, count }) =>
    h("li", {}, streamLink(name), note(counted(count, "event"))),
  );
  return [
    byId && note(`No name begins with “${prefix}”. These are the first whose ids do.`),
    h("ol", { class: "streams" }, lines),
    h(
      "div",
      { class: "controls pages" },
      after !== null && linkButton("First page", url("#/streams", { prefix })),
      page.next !== null && linkButton("Next page", url("#/streams", { prefix, after: page.next })),
    ),
  ];
}

/**
 * Annal's own streams sort before nearly all others, so they are listed only if they are asked for.
 * @param {string} prefix
 * @param {string | null} after
 * @param {AbortSignal} signal
 */
async function pageOfStreams(prefix, after, signal) {
  const page = await names("streams", { prefix, after, limit: PAGE }, signal);
  const firstOwn = page.names.findIndex(({ name }) => isOwn(name));
  if (prefix !== "" || firstOwn < 0) return page;
  const beyond = await names("streams", { after: "$\u{10ffff}", limit: PAGE - firstOwn }, signal);
  return { names: [...page.names.slice(0, firstOwn), ...beyond.names], next: beyond.next };
}

/**
 * People are given an order's number, not its stream's name.
 * @param {string} id
 * @param {AbortSignal} signal
 */
async function withId(id, signal) {
  const categories = (await names("categories", {}, signal)).names;
  const largest = categories.sort((one, other) => other.count - one.count);
  const pages = largest
    .slice(0, SEARCHED_CATEGORIES)
    .map(({ name }) => names("streams", { prefix: `${name}-${id}`, limit: 10 }, signal));
  return (await Promise.all(pages)).flatMap((page) => page.names);
}
