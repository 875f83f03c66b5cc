// Chooses the page that the address names, and signs the user in.

import { Rejection, get, token } from "./api.js";
import { consumer, consumers } from "./consumers.js";
import { form, go, h, loader, problem, show, url } from "./dom.js";
import { event } from "./event.js";
import { overview } from "./overview.js";
import { heading, note } from "./parts.js";
import { sql } from "./sql.js";
import { stream } from "./stream.js";
import { streams } from "./streams.js";
import { tail } from "./tail.js";

/** @typedef {(visit: import("./api.js").Visit) => Promise<import("./dom.js").Content>} Page */

/** Each section of the menu, whose first page is its own. @type {[string, Record<string, Page>][]} */
const SECTIONS = [
  ["Overview", { "#/": overview }],
  ["Streams", { "#/streams": streams, "#/stream": stream, "#/event": event }],
  ["Live tail", { "#/tail": tail }],
  ["Consumers", { "#/consumers": consumers, "#/consumer": consumer }],
  ["SQL", { "#/sql": sql }],
];

const [header, main] = document.querySelectorAll("header, main");
const load = loader(main);

const finder = h("input", {
  type: "search",
  placeholder: "Stream, id or #position",
  "aria-label": "Find a stream, or an event by its #position",
  "aria-keyshortcuts": "/",
  autocapitalize: "off",
});

function find() {
  const text = finder.value.trim();
  const position = /^#([\d,]+)$/.exec(text)?.[1].replaceAll(",", "");
  finder.value = "";
  go(position ? url("#/event", { position }) : url("#/streams", { prefix: text }));
}

function signOut() {
  token.forget();
  void render();
}

/**
 * @param {string} path
 * @param {import("./api.js").Caller} [caller]
 */
function showHeader(path, caller) {
  const icon = h("img", { src: "console/assets/icon.svg", alt: "", width: 24, height: 24 });
  const links = SECTIONS.map(([title, pages]) =>
    h("a", { href: Object.keys(pages)[0], "aria-current": path in pages && "page" }, title),
  );
  const name = caller?.token;
  show(header, [
    h("span", { class: "brand" }, icon, "Annal"),
    caller && [h("nav", {}, links), form({ role: "search" }, find, finder)],
    name ? h("button", { onclick: signOut, title: `Signed in as ${name}` }, "Sign out") : null,
  ]);
}

function signIn(/** @type {Rejection} */ rejection) {
  const refused = token.get() !== null;
  token.forget();
  const rules = { required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "current-password" };
  const secret = h("input", { type: "password", "data-first": true, ...rules });
  function submit() {
    token.set(secret.value.trim());
    void render();
  }
  return form(
    { class: "card sign-in" },
    submit,
    heading("Sign in", "This store needs a token. It is kept until this tab closes."),
    h("label", {}, "Token", secret),
    refused && problem(rejection),
    h("button", { class: "primary" }, "Sign in"),
    h("div", {}, note("To make one:"), h("pre", {}, "annal token create NAME \\\n  --rights read")),
  );
}

async function open(/** @type {AbortSignal} */ signal) {
  const [path, ...query] = (location.hash || "#/").split("?");
  const caller = await get("console/caller", {}, signal).catch((error) => {
    if (error instanceof Rejection && error.status === 401) return error;
    throw error;
  });
  if (caller instanceof Rejection) {
    showHeader(path);
    return signIn(caller);
  }
  showHeader(path, caller);
  const page = SECTIONS.find(([, pages]) => path in pages)?.[1][path];
  if (!page) return heading("There is no such page", h("a", { href: "#/" }, "Go to the overview"));
  return page({ fields: new URLSearchParams(query.join("?")), signal, caller });
}

async function render() {
  if (!(await load(open))) return;
  const title = main.querySelector("h1");
  document.title = title ? `${title.textContent} · Annal` : "Annal";
  scrollTo(0, 0);
  const first = main.querySelector("[data-first]") ?? title;
  if (first instanceof HTMLElement) first.focus({ preventScroll: true });
}

addEventListener("hashchange", render);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || document.activeElement?.matches("input, textarea")) return;
  event.preventDefault();
  finder.focus();
});
void render();
