import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { newStore, open, shows, useChromium } from "./support.js";

useChromium();

const range = (/** @type {number} */ length) => Array.from({ length }, (_, index) => index);

test("an empty store shows a request that works, and then the overview", async (t) => {
  const { url, send } = await newStore().serve();
  const page = await open(t, url);
  const curl = await page.getByRole("region", { name: "Over HTTP" }).locator("pre").innerText();
  assert.ok(curl.includes(`${url}/v1/append`));
  await send("append", /--json '(.*)'/.exec(curl)?.[1] ?? "");
  await shows(page.locator(".ranking li"), ["account1", "Opened1"]);
});

test("the chart counts on either axis, and is read by keyboard", async (t) => {
  const { url, append } = await newStore().serve();
  const days = ["2020-01-01", "2020-01-01", "2020-02-15"];
  await append(...days.map((occurred_at) => ({ stream: "a-1", occurred_at })));
  const page = await open(t, url);
  await shows(page.locator("figcaption"), ["3 events · 1 second a bar · UTC"]);
  await page.getByLabel("Occurred").check();
  await page.reload();
  await shows(page.locator("figcaption"), ["3 events · 1 day a bar · UTC"]);
  await page.locator(".bars").press("ArrowRight");
  await shows(page.locator("figcaption"), ["2020-01-01: 2 events"]);
  await page.keyboard.press("ArrowLeft");
  await shows(page.locator("figcaption"), ["2020-02-15: 1 event"]);
});

test("streams are paged, and found by name or id with the keyboard alone", async (t) => {
  const { url, append } = await newStore().serve();
  const names = range(60).map((index) => `order-${100 + index}`);
  await append(...names.map((stream) => ({ stream })));
  const page = await open(t, `${url}/#/streams`);
  const listed = page.locator(".streams a");
  await shows(listed, names.slice(0, 50));
  await page.getByRole("link", { name: "Next page" }).click();
  await shows(listed, names.slice(50));
  await page.getByLabel("Search streams").fill("order-11");
  await shows(listed, names.slice(10, 20));

  await page.locator("h1").press("/");
  await page.keyboard.type("142\n");
  await shows(listed, ["order-142"]);
  for (const key of ["Tab", "Tab", "Enter"]) await page.keyboard.press(key);
  await shows(page.locator("h1"), ["order-142"]);
  await page.keyboard.type("/#7\n");
  await shows(page.locator("h1 + p"), ["Version 1 of order-106, at position 7"]);
});

test("a stream goes back on either axis, and its address keeps the moment", async (t) => {
  const { url, append } = await newStore().serve();
  await append({ stream: "account-7", type: "Opened", occurred_at: "2020-01-01" });
  await append({ stream: "account-7", type: "Charged", occurred_at: "2020-03-01" });
  await append({ stream: "account-7", type: "Backdated", occurred_at: "2020-02-01" });
  const page = await open(t, `${url}/#/stream?name=account-7`);
  const types = page.locator(".timeline .line > :first-child");
  await shows(types, ["Backdated", "Charged", "Opened"]);
  await page.locator(".timeline .line > :last-child").nth(1).click();
  await shows(types, ["Charged", "Opened"]);

  await page.getByLabel("Occurred").check();
  await page.getByLabel("As of").fill("2020-02-10");
  await page.keyboard.press("Enter");
  await shows(types, ["Backdated", "Opened"]);
  await page.reload();
  await shows(types, ["Backdated", "Opened"]);
  await page.locator("[type=range]:enabled").press("Home");
  await shows(types, ["Opened"]);
  await page.keyboard.press("End");
  await shows(types, ["Backdated", "Charged", "Opened"]);
  await page.getByLabel("As of").fill("last week");
  await page.keyboard.press("Enter");
  await page.getByRole("alert").getByText("last week").waitFor();
});

test("stored text stays text, digits stay as they are, and both fit a phone", async (t) => {
  const { url, send } = await newStore().serve();
  const markup = `<img src=x onerror=alert(1)>&?#/..${"w".repeat(200)}`;
  const text = JSON.stringify(markup);
  const data = `{"9":700.00,"1":12345678901234567890123,"data":[${text},"\\"},",{}]}`;
  const event = `{"stream":${text},"type":${text},"tags":[${text}],"data":${data},"metadata":${data}}`;
  await send("append", `{"events":[${event}]}`);
  await send(`groups/${encodeURIComponent(markup)}`, { query: [{}], from: "start" }, "PUT");
  const named = new URLSearchParams({ name: markup });
  const pages = ["", "streams", `stream?${named}`, "tail", "consumers", `consumer?${named}`];
  const page = await open(t, url, { viewport: { width: 360, height: 700 } });
  for (const path of [...pages, "sql?query=SELECT+type+FROM+events", "event?position=1"]) {
    await page.goto("about:blank");
    await page.goto(`${url}/#/${path}`);
    await page.getByText(markup).first().waitFor();
    assert.equal(await page.locator("main img").count(), 0, path);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, path);
  }
  const blocks = await page.locator("pre").allTextContents();
  assert.deepEqual(
    blocks.map((block) => block.replace(/\n */g, "").replaceAll(": ", ":")),
    [data, data],
  );
  await assert.rejects(page.evaluate(`document.body.innerHTML = "<b>x</b>"`), /TrustedHTML/);
});

test("the colours follow the system's", async (t) => {
  const page = await open(t, (await newStore().serve()).url, { colorScheme: "light" });
  const red = async () =>
    Number(/\d+/.exec(await page.evaluate(() => getComputedStyle(document.body).backgroundColor)));
  assert.ok((await red()) > 200);
  await page.emulateMedia({ colorScheme: "dark" });
  assert.ok((await red()) < 50);
});

test("the tail filters, pauses, keeps up with a burst and outlasts a restart", async (t) => {
  const store = newStore();
  const { url, append, stop } = await store.serve();
  await append({ stream: "order-1" }, { stream: "user-1" });
  const page = await open(t, `${url}/#/tail`);
  const streams = page.locator(".events td:nth-child(3)");
  await page.getByLabel("Category").fill("order");
  await page.keyboard.press("Enter");
  await shows(streams, ["order-1"]);
  await append({ stream: "user-2" }, { stream: "order-2" });
  await shows(streams, ["order-2", "order-1"]);

  await stop();
  await shows(page.getByRole("status"), ["Reconnecting"]);
  store.annal("append", "order-3", "Noted");
  await store.serve(new URL(url).host);
  await shows(streams, ["order-3", "order-2", "order-1"]);

  await page.getByRole("button", { name: "Pause" }).click();
  const burst = range(2000).map((index) => `order-b${index}`);
  await append(...burst.map((stream) => ({ stream })));
  await shows(page.getByRole("status"), ["Paused"]);
  assert.equal(await streams.count(), 3);
  await page.getByRole("button", { name: "Resume" }).click();
  await shows(streams, burst.slice(-100).reverse());
});

test("parked events are retried, or discarded once that is confirmed", async (t) => {
  const { url, append, send } = await newStore().serve();
  await append({ stream: "order-1" }, { stream: "order-2" });
  await send("groups/mailer", { query: [{ category: "order" }], from: "start" }, "PUT");
  async function receive() {
    for (;;) {
      const [delivery] = (await send("groups/mailer/receive", { limit: 1 })).deliveries;
      if (delivery) return delivery;
    }
  }
  for (const { id } of [await receive(), await receive()]) {
    await send("groups/mailer/park", { ids: [id], cause: "the mailbox is full" });
  }
  const page = await open(t, `${url}/#/consumers`);
  await page.getByText("the mailbox is full").waitFor();
  await page.getByRole("link", { name: "mailer" }).click();
  const parked = page.locator(".parked td:first-child");
  await shows(parked, ["#1 in order-1", "#2 in order-2"]);

  page.once("dialog", (dialog) => dialog.dismiss());
  await page.getByLabel("Discard event 2").click();
  page.once("dialog", (dialog) => dialog.accept());
  await page.getByLabel("Discard event 1").click();
  await shows(parked, ["#2 in order-2"]);
  await page.getByLabel("Retry event 2").click();
  await shows(parked, []);
  assert.equal((await receive()).event.position, 2);
});

// A real rebuild that is small enough for a test ends between two refreshes.
test("a rebuild's progress follows what the server reports", async (t) => {
  const { url } = await newStore().serve();
  const page = await open(t, url);
  const view = { name: "balances", kind: "view", state: "rebuilding", error: null, parked: 0 };
  const status = { ...view, position: 7900, lag: 100, rebuilt_to: 2000 };
  await page.route("**/v1/consumers", (route) => route.fulfill({ json: { consumers: [status] } }));
  await page.getByRole("link", { name: "Consumers" }).click();
  await shows(page.locator("progress + p"), ["Rebuilt to 2,000 of 8,000"]);
  status.rebuilt_to = 6000;
  await page.locator("progress[value='6000'][max='8000']").waitFor();
});

test("an SQL answer has an address, and its file is whole and safe in a spreadsheet", async (t) => {
  const { url, append } = await newStore().serve();
  await append(...range(600).map(() => ({ stream: "a-1", data: { text: '=1+"é",\n' } })));
  const page = await open(t, `${url}/#/sql`);
  await page.getByLabel("Query").fill("DELETE FROM events");
  await page.keyboard.press("Control+Enter");
  await page.getByRole("alert").waitFor();
  const columns = "data ->> 'text' AS text, -9007199254740993 AS big, NULL AS none";
  await page.getByLabel("Query").fill(`SELECT ${columns} FROM events`);
  await page.getByRole("button", { name: "Run" }).click();
  await page.reload();
  await shows(page.locator("h2"), ["600 rows"]);
  const download = page.waitForEvent("download");
  await page.getByRole("button", { name: "Download CSV" }).click();
  const line = `"'=1+""é"",\n",-9007199254740993,\r\n`;
  const file = readFileSync(await (await download).path(), "utf8");
  assert.equal(file, `\ufeff"text","big","none"\r\n${line.repeat(600)}`);
});

test("with tokens it asks for one, and shows only what that one reaches", async (t) => {
  const store = newStore();
  store.annal("append", "order-1", "Placed");
  store.annal("append", "salary-1", "Raised");
  const secret = store.annal("token", "create", "desk", "--rights", "read", "--category", "order");
  const { url } = await store.serve();
  const page = await open(t, url);
  async function signIn(/** @type {string} */ token) {
    await page.getByLabel("Token").fill(token);
    await page.keyboard.press("Enter");
  }
  await signIn("annal_wrong");
  await shows(page.getByRole("alert"), ["The token is unknown or was revoked"]);
  await signIn(secret);
  await shows(page.locator(".ranking li"), ["order1"]);
  await page.getByText("1 event · ").waitFor();
  assert.doesNotMatch(await page.locator("main").innerText(), /salary|Raised/);

  for (const [path, text] of [
    ["stream?name=salary-1", "does not reach"],
    ["event?position=2", "There is no such event"],
    ["stream?name=order-1", "need a token with the personal right"],
    ["tail", "Placed"],
  ]) {
    await page.goto(`${url}/#/${path}`);
    await page.getByText(text).waitFor();
  }
  await page.getByRole("button", { name: "Sign out" }).click();
  await shows(page.locator("h1"), ["Sign in"]);
  await page.reload();
  await shows(page.locator("h1"), ["Sign in"]);
});
