// The server's HTTP API, with this tab's token.

import { url } from "./dom.js";
import { parseEvents } from "./json.js";

/**
 * @typedef {object} Stored An event, whose data and metadata are JSON text.
 * @property {number} position
 * @property {string} stream
 * @property {number} version
 * @property {string} id
 * @property {string} type
 * @property {number} schema_version
 * @property {string[]} tags
 * @property {string} recorded_at
 * @property {string} occurred_at
 * @property {string} content_type
 * @property {string} [data]
 * @property {string} [data_base64]
 * @property {string} [metadata]
 * @property {string} [metadata_base64]
 * @property {Record<string, string>} [personal]
 * @property {boolean} [redacted]
 */
/** @typedef {{ name: string, count: number }} Name */
/** @typedef {{ token: string | null, rights: string[], categories: string[] }} Caller */
/** @typedef {{ fields: URLSearchParams, signal: AbortSignal, caller: Caller }} Visit */
/** @typedef {import("./dom.js").Fields} Fields */

const TOKEN = "annal-token";

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (/** @type {string} */ secret) => sessionStorage.setItem(TOKEN, secret),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/** The server's own reason for not carrying a request out. */
export class Rejection extends Error {
  constructor(/** @type {{ status: number, detail: string }} */ { status, detail }) {
    super(detail.charAt(0).toUpperCase() + detail.slice(1));
    this.status = status;
  }
}

/**
 * @param {string} path Relative, so that the console works under any prefix.
 * @param {RequestInit & { headers?: Record<string, string> }} options
 */
export async function request(path, options) {
  const secret = token.get();
  const headers = { ...options.headers, ...(secret && { authorization: `Bearer ${secret}` }) };
  // With credentials, a 401 would bring up the browser's own dialog, which has no way to sign out.
  const response = await fetch(path, { ...options, headers, credentials: "omit" }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const fallback = { status: response.status, detail: `The answer was ${response.status}.` };
  throw new Rejection({ ...fallback, ...(await response.json().catch(() => ({}))) });
}

/**
 * @param {string} path
 * @param {Fields} fields
 * @param {AbortSignal} signal
 */
export const get = async (path, fields, signal) =>
  (await request(url(path, fields), { signal })).json();

/**
 * @param {string} path
 * @param {object} body
 * @param {AbortSignal} [signal]
 */
export function post(path, body, signal) {
  const headers = { "content-type": "application/json" };
  return request(path, { method: "POST", headers, body: JSON.stringify(body), signal });
}

/**
 * @param {Fields} filters
 * @param {AbortSignal} signal
 * @returns {Promise<{ events: Stored[], head: number, next: number | null }>}
 */
export async function events(filters, signal) {
  return parseEvents(await (await request(url("v1/events", filters), { signal })).text(), 3);
}

/**
 * @param {"streams" | "categories" | "types"} kind
 * @param {Fields} fields
 * @param {AbortSignal} signal
 * @returns {Promise<{ names: Name[], next: string | null }>}
 */
export const names = (kind, fields, signal) => get(`v1/${kind}`, fields, signal);

/**
 * Follows the log until the connection ends, and gives each event's JSON as it comes.
 * `EventSource` cannot send a token.
 * @param {Fields} filters
 * @param {number} after
 * @param {AbortSignal} signal
 */
export async function* subscribe(filters, after, signal) {
  const headers = { "last-event-id": String(after) };
  const { body } = await request(url("v1/subscribe", filters), { headers, signal });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let piece; (piece = (await reader?.read())?.value) !== undefined;) {
    unread += piece;
    if (!piece.includes("\n")) continue;
    const messages = unread.split("\n\n");
    unread = messages.pop() ?? "";
    const data = (/** @type {string} */ message) => message.slice(message.indexOf("\ndata: ") + 7);
    yield messages.filter((message) => message.startsWith("id: ")).map(data);
    const failure = messages.find((message) => message.startsWith("event: problem"));
    if (failure) throw new Rejection(JSON.parse(data(failure)));
  }
}
