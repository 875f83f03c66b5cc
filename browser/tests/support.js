// Real programs on loopback, and Chromium to use them with.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before } from "node:test";
import { chromium } from "playwright-core";

/** @typedef {import("node:test").TestContext} Test */

const PROGRAMS = process.env.ANNAL_PROGRAMS ?? "target/debug";
const PATIENCE_MILLISECONDS = 60_000;

/** @type {import("playwright-core").Browser} */
let browser;

export function useChromium() {
  before(async () => {
    browser = await chromium.launch({
      executablePath: execFileSync("sh", ["-c", "command -v chromium"]).toString().trim(),
      // Chromium does not start as root with its sandbox.
      chromiumSandbox: process.getuid?.() !== 0,
      args: [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
      ],
    });
  });
  after(() => browser.close());
}

/**
 * A new tab. The test fails if a script throws in it, or it breaks its security policy.
 * @param {Test} test
 * @param {string} url
 * @param {import("playwright-core").BrowserContextOptions} [options]
 */
export async function open(test, url, options) {
  const page = await browser.newPage(options);
  /** @type {string[]} */
  const faults = [];
  page.setDefaultTimeout(PATIENCE_MILLISECONDS);
  page.on("pageerror", (error) => faults.push(String(error)));
  page.on("console", (message) => {
    if (/Content.Security.Policy/.test(message.text())) faults.push(message.text());
  });
  test.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}

/**
 * Waits until the texts of what `locator` finds are `wanted`.
 * @param {import("playwright-core").Locator} locator
 * @param {string[]} wanted
 */
export async function shows(locator, wanted) {
  const deadline = Date.now() + PATIENCE_MILLISECONDS;
  for (;;) {
    const texts = await locator.allTextContents();
    if (JSON.stringify(texts) === JSON.stringify(wanted)) return;
    if (Date.now() > deadline) assert.deepEqual(texts, wanted);
    await new Promise((resolve) => setTimeout(resolve, 25));
  }
}

/** @type {Set<() => Promise<void>>} */
const running = new Set();
const scratch = mkdtempSync(join(tmpdir(), "annal-pages-"));
after(async () => {
  await Promise.all([...running].map((stop) => stop()));
  rmSync(scratch, { recursive: true });
});

/**
 * Starts a program, and waits until it has printed `count` addresses.
 * @param {string} program
 * @param {string[]} words
 * @param {number} count
 */
async function start(program, words, count) {
  const env = { ...process.env, ANNAL_LISTEN: "127.0.0.1:0", SHOP_LISTEN: "127.0.0.1:0" };
  const child = spawn(join(PROGRAMS, program), words, { env });
  const ended = once(child, "exit");
  async function stop() {
    child.kill("SIGKILL");
    await ended;
  }
  running.add(stop);
  /** @type {string[]} */
  const urls = await new Promise((resolve, reject) => {
    let printed = "";
    for (const output of [child.stdout, child.stderr]) {
      output.on("data", (piece) => {
        const found = (printed += piece).match(/http:\/\/[\d.]+:\d+(?=\D)/g) ?? [];
        if (found.length >= count) resolve(found);
      });
    }
    ended.then(() => reject(new Error(`${program} ended: ${printed}`)), reject);
  });
  return { urls, stop };
}

export async function startShop() {
  const { urls } = await start("shop", ["serve", mkdtempSync(join(scratch, "shop-"))], 2);
  return { shop: urls[0], url: urls[1] };
}

/** A store in a new folder, which can be given tokens and then served. */
export function newStore() {
  const store = ["--store", join(mkdtempSync(join(scratch, "store-")), "store")];
  const annal = (/** @type {string[]} */ ...words) =>
    execFileSync(join(PROGRAMS, "annal"), [...store, ...words], { stdio: "pipe" })
      .toString()
      .trim();
  async function serve(listen = "127.0.0.1:0") {
    const { urls, stop } = await start("annal", [...store, "serve", "--listen", listen], 1);
    /** @type {(path: string, body: object | string, method?: string) => Promise<any>} */
    const send = async (path, body, method = "POST") => {
      const json = typeof body === "string" ? body : JSON.stringify(body);
      const response = await fetch(`${urls[0]}/v1/${path}`, { method, body: json });
      const text = await response.text();
      assert.ok(response.ok, text);
      return text && JSON.parse(text);
    };
    const append = (/** @type {object[]} */ ...events) =>
      send("append", { events: events.map((event) => ({ type: "Noted", data: {}, ...event })) });
    return { url: urls[0], stop, send, append };
  }
  return { annal, serve };
}
