// Each button sends one command, and nothing here changes the lists: they come from views.

/** @typedef {{ price_cents: number, available: number }} Shelf */
/** @typedef {"Open" | "Confirmed" | { Cancelled: string }} Status */
/** @typedef {{ basket: Record<string, number>, cents: number, pay_by: string, status: Status }} Order */

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const customer = /** @type {HTMLInputElement} */ (byId("customer"));
const price = (/** @type {number} */ cents) => `€${(cents / 100).toFixed(2)}`;
const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

async function send(/** @type {object} */ command) {
  const headers = { "content-type": "application/json" };
  const request = { method: "POST", headers, body: JSON.stringify(command) };
  const response = await fetch("commands", request).catch(() => null);
  byId("problem").textContent = (await response?.text()) ?? "The shop cannot be reached.";
  // After a reload, the views are asked to be at least this far, so the write is never missing.
  const position = Number(response?.headers.get("annal-position"));
  if (position > Number(sessionStorage.position ?? 0)) sessionStorage.position = position;
}

/**
 * Fills a list from a watched view until `signal` ends. `EventSource` cannot send a header.
 * @template Row
 * @param {string} path
 * @param {HTMLElement} list
 * @param {(rows: [string, Row][]) => HTMLElement[]} draw
 * @param {AbortSignal} [signal]
 */
async function watch(path, list, draw, signal) {
  while (!signal?.aborted) {
    try {
      const headers = { "annal-position": sessionStorage.position ?? "0" };
      const { status, body } = await fetch(path, { headers, signal });
      // The position is from another store.
      if (status === 400) delete sessionStorage.position;
      const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
      for (let unread = "", piece; (piece = (await reader?.read())?.value);) {
        const lines = (unread + piece).split("\n");
        unread = lines.pop() ?? "";
        const latest = lines.findLast((line) => line.startsWith("data: "));
        if (!latest) continue;
        const focused = list.contains(document.activeElement) && document.activeElement?.ariaLabel;
        list.replaceChildren(...draw(JSON.parse(latest.slice(6))));
        [...list.querySelectorAll("button")].find((it) => it.ariaLabel === focused)?.focus();
      }
    } catch {
      // The connection broke, and is made again.
    }
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

/**
 * @param {string} tag
 * @param {(string | Node)[]} content
 */
function element(tag, ...content) {
  const made = document.createElement(tag);
  made.append(...content);
  return made;
}

/** @type {(text: string, subject: string, command: () => object) => HTMLElement} */
const button = (text, subject, command) =>
  Object.assign(element("button", text), {
    ariaLabel: `${text}: ${subject}`,
    onclick: () => send(command()),
  });

/** @type {(title: string, remark: string, ...buttons: HTMLElement[]) => HTMLElement} */
const entry = (title, remark, ...buttons) =>
  element("li", element("div", element("strong", title), element("p", remark)), ...buttons);

function shelf(/** @type {[string, Shelf]} */ [stream, { price_cents, available }]) {
  const item = stream.replace("stock-", "");
  const order = () => ({ order: newId(), customer: customer.value, basket: { [item]: 1 } });
  const delivery = () => ({ delivery: newId(), item, units: 5, price_cents });
  return entry(
    item,
    `${price(price_cents)} · ${available} in stock`,
    button("Order one", item, () => ({ command: "place_order", ...order() })),
    button("Restock", item, () => ({ command: "restock", ...delivery() })),
  );
}

function order(/** @type {[string, { order: Order }]} */ [id, { order }]) {
  const { basket, cents, pay_by, status } = order;
  const lines = Object.entries(basket).map(([item, units]) => `${units} × ${item}`);
  const title = `${lines.join(", ")} · ${price(cents)}`;
  if (status === "Confirmed") return entry(title, "Confirmed. The receipt is in the mail.");
  if (status !== "Open") return entry(title, `Cancelled: ${status.Cancelled}.`);
  return entry(
    title,
    `Waiting for payment until ${new Date(pay_by).toLocaleTimeString([], { timeStyle: "short" })}.`,
    button("Pay", `order ${id}`, () => ({ command: "pay", order: id })),
    button("Cancel", `order ${id}`, () => ({ command: "cancel", order: id })),
  );
}

/** @param {[string, { placed_at: string, order: Order }][]} rows */
const newestFirst = (rows) =>
  rows.sort(([, one], [, other]) => other.placed_at.localeCompare(one.placed_at)).map(order);

let watching = new AbortController();

function watchOrders() {
  watching.abort();
  watching = new AbortController();
  byId("orders").replaceChildren();
  const path = `customers/${encodeURIComponent(customer.value)}/orders`;
  void watch(path, byId("orders"), newestFirst, watching.signal);
}

customer.addEventListener("change", watchOrders);
watchOrders();
void watch("shelves", byId("shelves"), (/** @type {[string, Shelf][]} */ rows) => rows.map(shelf));
