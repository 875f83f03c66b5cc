import assert from "node:assert/strict";
import { test } from "node:test";
import { open, shows, startShop, useChromium } from "./support.js";

useChromium();

test("each button's command shows in every open tab", async (t) => {
  const { shop } = await startShop();
  const [page, other] = [await open(t, shop), await open(t, shop)];
  const teapots = other.locator("#shelves li", { hasText: "teapot" }).locator("p");
  const orders = other.locator("#orders p");
  await shows(teapots, ["€24.50 · 3 in stock"]);

  await page.getByLabel("Order one: teapot").click();
  await shows(teapots, ["€24.50 · 2 in stock"]);
  await page.getByRole("button", { name: "Pay" }).click();
  await shows(orders, ["Confirmed. The receipt is in the mail."]);
  await shows(page.locator("#orders button"), []);

  await page.getByLabel("Order one: teapot").click();
  await shows(teapots, ["€24.50 · 1 in stock"]);
  await page.getByRole("button", { name: "Cancel" }).click();
  await orders.first().getByText("Cancelled").waitFor();
  await page.getByText("€24.50 · 2 in stock").waitFor();
  await page.getByLabel("Restock: teapot").click();
  await shows(teapots, ["€24.50 · 7 in stock"]);

  const watched = page.waitForRequest(/\/orders$/);
  await page.reload();
  assert.ok(Number((await watched).headers()["annal-position"]) > 3);
});

test("a refusal is shown as text, and customers have their own orders", async (t) => {
  const page = await open(t, (await startShop()).shop);
  await page.getByLabel("Order one: cup").click();
  await shows(page.locator("#orders strong"), ["1 × cup · €6.50"]);
  await page.getByText("11 in stock").waitFor();
  await page.getByLabel("Shopping as").fill("<b>nobody");
  await page.getByLabel("Order one: cup").click();
  await shows(page.getByRole("alert"), ['"<b>nobody" is not a mail address']);
  await shows(page.locator("#orders li"), []);
});

test("the console shows an order's row and its causes, and operates its view", async (t) => {
  const { shop, url } = await startShop();
  for (const command of [
    { command: "place_order", order: "7", customer: "a@example.com", basket: { tea: 1 } },
    { command: "pay", order: "7" },
  ]) {
    const request = { method: "POST", headers: { "content-type": "application/json" } };
    const response = await fetch(`${shop}/commands`, { ...request, body: JSON.stringify(command) });
    assert.ok(response.ok);
  }
  const page = await open(t, `${url}/#/tail?type=OrderConfirmed`);
  await page.getByRole("link", { name: "OrderConfirmed" }).click();
  const list = await open(t, `${url}/#/streams`);
  const stock = ["stock-cup", "stock-tea", "stock-teapot"];
  await shows(list.locator(".streams a"), ["checkout-7", "order-7", "payment-7", ...stock]);
  await list.getByLabel("Search streams").fill("$");
  await shows(list.locator(".streams a"), ["$process.checkout-7"]);
  await shows(page.locator(".lineage [aria-current] strong"), ["OrderConfirmed"]);
  await page.locator(".lineage a", { hasText: "Completed" }).click();
  await shows(page.locator("h1"), ["Completed"]);
  await page.locator(".lineage [aria-current] ~ li a", { hasText: "OrderConfirmed" }).click();

  await page.locator("h1 + p a", { hasText: "order-7" }).click();
  const views = page.getByRole("region", { name: "In keyed views" });
  await views.getByText("a@example.com").waitFor();
  await views.getByRole("link", { name: "my-orders" }).click();
  await page.getByRole("button", { name: "Pause" }).click();
  await shows(page.locator(".state"), ["paused"]);
  await page.getByRole("button", { name: "Resume" }).click();
  await shows(page.locator(".state"), ["running"]);
  page.once("dialog", (dialog) => dialog.accept());
  await page.getByRole("button", { name: "Rebuild" }).click();
  await shows(page.getByRole("status"), ["Rebuild: requested."]);
});
