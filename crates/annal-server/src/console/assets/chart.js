// Events over time, as bars.

import { get } from "./api.js";
import { h } from "./dom.js";
import { counted, number } from "./parts.js";

/**
 * @typedef {object} Activity
 * @property {string} first
 * @property {string} last
 * @property {string} start
 * @property {number} bar_seconds
 * @property {number[]} counts
 * @property {boolean} estimated
 */

/**
 * @param {import("./dom.js").Fields} fields
 * @param {AbortSignal} signal
 * @returns {Promise<Activity | null>}
 */
export const activity = (fields, signal) => get("console/activity", fields, signal);

/** Each unit's seconds and name, and how much of an ISO time tells its bars apart. */
const UNITS = /** @type {const} */ ([
  [86_400, "day", 10],
  [3600, "hour", 16],
  [60, "minute", 16],
  [1, "second", 19],
]);

/** The least round number whose half is whole and that `value` does not pass. */
function ceiling(/** @type {number} */ value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  const candidates = [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].map((step) => step * power);
  return candidates.find((top) => top >= value && top % 2 === 0) ?? 10 * power;
}

/** The pointer and the arrow keys choose a bar to read. */
export function chart(/** @type {Activity} */ { start, bar_seconds, counts, estimated }) {
  const [seconds, unit, length] = UNITS.find(([seconds]) => bar_seconds >= seconds) ?? UNITS[3];
  const label = (/** @type {number} */ bar) =>
    new Date(Date.parse(start) + bar * bar_seconds * 1000)
      .toISOString()
      .slice(0, length)
      .replace("T", " ");
  const amount = (/** @type {number} */ count) =>
    `${estimated ? "about " : ""}${counted(count, "event")}`;
  const total = counts.reduce((sum, count) => sum + count, 0);
  const width = counted(bar_seconds / seconds, unit);
  const summary = `${amount(total)}${estimated ? ", from a sample" : ""} · ${width} a bar · UTC`;
  const caption = h("figcaption", { class: "note", "aria-live": "polite" }, summary);

  const top = ceiling(Math.max(...counts));
  let chosen = -1;
  const bars = counts.map((count, index) => {
    const bar = h("div", { class: count > 0 && "filled", onpointerenter: () => choose(index) });
    bar.style.setProperty("--share", String(count / top));
    return bar;
  });
  function choose(/** @type {number} */ index) {
    bars[chosen]?.classList.remove("chosen");
    bars[(chosen = index)]?.classList.add("chosen");
    caption.textContent = index < 0 ? summary : `${label(index)}: ${amount(counts[index])}`;
  }
  const leave = () => choose(-1);
  const name = "Events over time. The arrow keys read each bar.";
  const plot = h("div", { class: "bars", tabindex: 0, role: "group", "aria-label": name }, bars);
  plot.addEventListener("pointerleave", leave);
  plot.addEventListener("blur", leave);
  plot.addEventListener("keydown", ({ key }) => {
    const step = Number(key === "ArrowRight") - Number(key === "ArrowLeft");
    const from = step < 0 ? Math.max(chosen, 0) : chosen;
    if (step) choose((from + step + bars.length) % bars.length);
  });

  /**
   * @param {string} kind
   * @param {string[]} texts
   */
  const scale = (kind, texts) =>
    h("div", { class: kind, "aria-hidden": "true" }, ...texts.map((text) => h("span", {}, text)));
  const last = counts.length - 1;
  const times = [...new Set(last % 2 && last < 20 ? [0, last] : [0, last >> 1, last])].map(label);
  const heights = scale("heights", [top, top / 2, 0].map(number));
  return h("figure", { class: "chart" }, caption, heights, plot, scale("times", times));
}
