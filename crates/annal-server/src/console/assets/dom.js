// Building pages from elements and text nodes. Nothing here parses markup.

/** @typedef {Node | string | false | null | undefined | { [index: number]: Content }} Content */
/** @typedef {Record<string, string | number | null | undefined>} Fields */

/** @type {(content: Content) => (Node | string)[]} */
function nodes(content) {
  if (Array.isArray(content)) return content.flatMap(nodes);
  return typeof content === "string" || content instanceof Node ? [content] : [];
}

/**
 * An element. A function among its attributes is a listener, as in `onclick`.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | null | undefined | ((event: Event) => void)>} attributes
 * @param {Content[]} content
 */
export function h(tag, attributes = {}, ...content) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, String(value));
  }
  element.append(...nodes(content));
  return element;
}

/**
 * Replaces what is in `element`. The keyboard's focus goes to its counterpart, if there is one.
 * @param {Element} element
 * @param {Content} content
 */
export function show(element, content) {
  const identity = (/** @type {Element} */ control) =>
    `${control.getAttribute("aria-label") ?? control.textContent} ${control.tagName}`;
  const focused = element.contains(document.activeElement) && document.activeElement;
  element.replaceChildren(...nodes(content));
  if (!focused || focused === document.activeElement) return;
  const controls = [...element.querySelectorAll("a, button")];
  const counterpart = controls.find((control) => identity(control) === identity(focused));
  if (counterpart instanceof HTMLElement) counterpart.focus({ preventScroll: true });
}

/** @param {unknown} error */
export const problem = (error) =>
  h("p", { class: "problem", role: "alert" }, error instanceof Error ? error.message : `${error}`);

/**
 * Makes a function that fills `element` from a task. Each call calls off the one before it, and a
 * failure is shown in place.
 * @param {Element} element
 * @param {AbortSignal} [page] Ends when the user leaves the page.
 */
export function loader(element, page) {
  let latest = new AbortController();
  return async (/** @type {(signal: AbortSignal) => Promise<Content>} */ task) => {
    latest.abort();
    latest = new AbortController();
    const signal = page ? AbortSignal.any([page, latest.signal]) : latest.signal;
    element.setAttribute("aria-busy", "true");
    const content = await task(signal).catch(problem);
    if (signal.aborted) return false;
    element.removeAttribute("aria-busy");
    show(element, content);
    return true;
  };
}

/**
 * A part of a page that arrives after the rest.
 * @param {AbortSignal} page
 * @param {(signal: AbortSignal) => Promise<Content>} task
 */
export function later(page, task) {
  const element = h("div");
  void loader(element, page)(task);
  return element;
}

/**
 * Waits, and says whether `signal` still stands.
 * @param {number} milliseconds
 * @param {AbortSignal} signal
 */
export async function rest(milliseconds, signal) {
  await new Promise((resolve) => setTimeout(resolve, milliseconds));
  return !signal.aborted;
}

/**
 * A path with a query string of those fields that have a value.
 * @param {string} path
 * @param {Fields} fields
 */
export function url(path, fields = {}) {
  const given = Object.entries(fields).filter(([, value]) => value != null && value !== "");
  const query = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  return given.length ? `${path}?${query}` : path;
}

/**
 * Keeps the address in step with a control, and leaves the page as it is.
 * @param {string} path
 * @param {Fields} fields
 */
export const remember = (path, fields) => history.replaceState(null, "", url(path, fields));

/**
 * Goes to a page, or shows it anew if it is this one.
 * @param {string} address
 */
export function go(address) {
  if (address === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = address;
}

/**
 * A form that is handled here and never sent.
 * @param {Record<string, string>} attributes
 * @param {() => void} submit
 * @param {Content[]} content
 */
export function form(attributes, submit, ...content) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    submit();
  };
  return h("form", { ...attributes, onsubmit }, ...content);
}
