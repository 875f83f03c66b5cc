// One event, with what caused it and what it caused.

import { events, get } from "./api.js";
import { h, later, url } from "./dom.js";
import {
  block,
  card,
  eventLink,
  heading,
  isOwn,
  linkButton,
  note,
  number,
  streamLink,
} from "./parts.js";

/** @typedef {import("./api.js").Stored} Stored */
/** @typedef {import("./dom.js").Content} Content */
/** @typedef {{ position: number, stream: string, type: string, id: string, cause?: string | null }} Link */

const FIRST_REACH = 20_000;
const INDENTS = 8;

export async function event(/** @type {import("./api.js").Visit} */ { fields, signal }) {
  const position = Number(fields.get("position"));
  const only = { after: position - 1, before: position + 1, system: "true" };
  const valid = Number.isSafeInteger(position) && position > 0;
  const [found] = valid ? (await events(only, signal)).events : [];
  if (!found) return heading("There is no such event", "Or it is beyond this token's reach.");

  const { stream, version } = found;
  const [earlier, following] = await Promise.all([
    events({ stream, before: position, backwards: "true", limit: 1 }, signal),
    events({ stream, after: position, limit: 1 }, signal),
  ]);
  /** @type {(text: string, to?: Stored) => Content} */
  const step = (text, to) => to && linkButton(text, url("#/event", { position: to.position }));
  const reach = Number(fields.get("reach")) || FIRST_REACH;
  const metadata = found.metadata !== "{}" && payload(found.metadata, found.metadata_base64);
  return [
    heading(
      found.type,
      [`Version ${number(version)} of `, streamLink(stream), `, at position ${number(position)}`],
      step("Previous in stream", earlier.events[0]),
      step("Next in stream", following.events[0]),
    ),
    h(
      "div",
      { class: "columns" },
      h(
        "div",
        { class: "stack" },
        card("Data", payload(found.data, found.data_base64)),
        metadata && card("Metadata", metadata),
        card("Details", details(found)),
      ),
      card(
        "Causes and effects",
        later(signal, (signal) => lineage(found, reach, signal)),
      ),
    ),
  ];
}

/**
 * @param {string} [json]
 * @param {string} [base64]
 */
function payload(json, base64) {
  if (json !== undefined) return block(json);
  return base64 !== undefined && [note("Not JSON, so shown in base64."), h("pre", {}, base64)];
}

function details(/** @type {Stored} */ event) {
  const code = (/** @type {string} */ text) => h("code", {}, text);
  const tags = event.tags.map((tag) => h("a", { class: "tag", href: url("#/tail", { tag }) }, tag));
  const personal = Object.entries(event.personal ?? {}).map(([field, subject]) =>
    h("div", {}, code(field), ` of ${subject}`),
  );
  /** @type {[string, Content][]} */
  const facts = [
    ["Id", code(event.id)],
    ["Recorded", code(event.recorded_at)],
    ["Occurred", code(event.occurred_at)],
    ["Tags", tags.length > 0 && tags],
    ["Format", `${event.content_type}, schema version ${event.schema_version}`],
    ["Personal", personal.length > 0 && personal],
    ["Erased", event.redacted && "Some of its personal fields were forgotten."],
  ];
  const given = facts.filter(([, value]) => value);
  return h("dl", {}, ...given.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

/**
 * @param {Stored} event
 * @param {number} reach
 * @param {AbortSignal} signal
 */
async function lineage(event, reach, signal) {
  const { position } = event;
  /** @type {{ causes: Link[], effects: Link[], searched_part: boolean, cut: boolean }} */
  const { causes, effects, searched_part, cut } = await get(
    "console/lineage",
    { position, reach },
    signal,
  );
  /** @type {(link: Link, depth: number) => Node} */
  const line = (link, depth) => {
    const isThis = link === event;
    const name = isThis ? h("strong", {}, link.type) : eventLink(link.position, link.type);
    const where = note(`${link.stream} · ${number(link.position)}`);
    const item = h("li", { "aria-current": isThis && "true" }, name, where);
    item.style.setProperty("--depth", String(Math.min(depth, INDENTS)));
    return item;
  };
  const isBookkeeping = (/** @type {Link} */ { stream, id }) =>
    isOwn(stream) && !effects.some(({ cause }) => cause === id);
  // A cause is always the earlier, which also ends this where ids were used twice.
  const unlisted = new Set(effects.filter((link) => !isBookkeeping(link)));
  /** @type {(link: Link, depth: number) => Node[]} */
  const tree = (link, depth) => [
    line(link, depth),
    ...effects
      .filter((effect) => effect.cause === link.id && unlisted.delete(effect))
      .flatMap((effect) => tree(effect, depth + 1)),
  ];
  const chain = causes.toReversed().map(line);
  const further = h(
    "a",
    { href: url("#/event", { position, reach: reach * 20 }) },
    "Search further",
  );
  return [
    h("ol", { class: "lineage" }, chain, tree(event, chain.length)),
    causes.length === 0 && note("No cause was found."),
    effects.every(isBookkeeping) && note("No effect was found."),
    cut && note("There are more than can be listed. Open one to go on from it."),
    searched_part && note(`Within ${number(reach)} positions on either side. `, further),
  ];
}
