// Drives Chromium with Playwright, against pages of its own. The argument names a case.

import assert from "node:assert/strict";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { createRequire } from "node:module";
import { setTimeout as pause } from "node:timers/promises";

const { chromium } = createRequire(import.meta.url)("playwright-core");
const options = { executablePath: process.env.CHROME_BIN, timeout: 100_000 };

const FORM = `<body style="margin: 0; height: 2000px">
  <div id="box" style="width: 120px; height: 80px; background: red"></div>
  <input id="text"><input id="file" type="file">
  <button onclick="document.title = text.value; console.log('clicked'); throw new Error('broken')">Go</button>
  <a id="tab" href="/other" target="_blank">tab</a> <a id="save" href="/other" download="saved">save</a>`;
const PAGES = { "/": FORM, "/other": "<title>other</title>" };
const server = http.createServer((request, response) => {
  response.writeHead(200, { "content-type": "text/html" }).end(PAGES[request.url]);
});
await once(server.listen(0, "127.0.0.1").unref(), "listening");
const url = `http://127.0.0.1:${Object(server.address()).port}/`;

const pngSize = (png) => [png.toString("latin1", 1, 4), png.readUInt32BE(16), png.readUInt32BE(20)];

async function until(isReached) {
  for (let tries = 0; !isReached(); tries++) {
    assert(tries < 10_000, `gave up waiting for ${isReached}`);
    await pause(10);
  }
}

async function open(profile, more = {}) {
  const context = await chromium.launchPersistentContext(profile, { ...options, ...more });
  context.setDefaultTimeout(options.timeout);
  const [page] = context.pages();
  await page.goto(url);
  return { context, page };
}

/** The ids of the browser's processes. */
async function processes(context) {
  const session = await context.browser().newBrowserCDPSession();
  const { processInfo } = await session.send("SystemInfo.getProcessInfo");
  return { main: processInfo.find(({ type }) => type === "browser").id, all: processInfo.map(({ id }) => id) };
}

const cases = {
  async features() {
    const viewport = { width: 640, height: 480 };
    const { context, page } = await open("", { viewport, recordHar: { path: "session.har" } });
    await context.tracing.start({ screenshots: true, snapshots: true });
    const [response] = await Promise.all([page.waitForEvent("response"), page.reload()]);
    assert.deepEqual([response.url(), response.status()], [url, 200]);

    await page.locator("#text").pressSequentially("typed");
    const logged = page.waitForEvent("console", (message) => message.text() === "clicked");
    const [error] = await Promise.all([page.waitForEvent("pageerror"), logged, page.click("button")]);
    assert.deepEqual([await page.title(), error.message], ["typed", "broken"]);

    const [tab] = await Promise.all([context.waitForEvent("page"), page.click("#tab")]);
    await tab.waitForLoadState();
    assert.deepEqual([await tab.title(), context.pages().length], ["other", 2]);
    await tab.close();

    fs.writeFileSync("upload", "uploaded");
    await page.setInputFiles("#file", "upload");
    assert.equal(await page.evaluate("file.files[0].text()"), "uploaded");
    const [download] = await Promise.all([page.waitForEvent("download"), page.click("#save")]);
    await download.saveAs("download");
    assert.equal(fs.readFileSync("download", "utf8"), PAGES["/other"]);

    assert.deepEqual(pngSize(await page.screenshot()), ["PNG", 640, 480]);
    assert.deepEqual(pngSize(await page.screenshot({ fullPage: true })), ["PNG", 640, 2000]);
    assert.deepEqual(pngSize(await page.locator("#box").screenshot()), ["PNG", 120, 80]);
    assert.equal((await page.pdf()).toString("latin1", 0, 5), "%PDF-");

    await context.tracing.stop({ path: "trace.zip" });
    assert(fs.readFileSync("trace.zip").includes("trace.network"));

    const [session, frames] = [await context.newCDPSession(page), new Set()];
    session.on("Page.screencastFrame", ({ data, sessionId }) => {
      frames.add(data);
      // The last ones come as the page closes.
      session.send("Page.screencastFrameAck", { sessionId }).catch(() => {});
    });
    await page.evaluate("setInterval(() => (box.textContent = performance.now()), 20)");
    await session.send("Page.startScreencast", { format: "jpeg" });
    await until(() => frames.size >= 5);
    frames.forEach((frame) => assert.equal(Buffer.from(frame, "base64").toString("hex", 0, 3), "ffd8ff"));

    await context.close();
    assert(JSON.parse(fs.readFileSync("session.har", "utf8")).log.entries.some(({ request }) => request.url === url));
  },

  async heavy() {
    const { context, page } = await open("", { viewport: { width: 1920, height: 1080 } });
    const cells = "<p style='margin: 0; height: 20px'>" + "<b>cell</b> ".repeat(40);
    await page.setContent(`<body style="margin: 0">${cells.repeat(500)}`);
    assert.equal(await page.evaluate("(window.held = new Uint8Array(256 << 20).fill(7)).at(-1)"), 7);
    assert.equal(await page.locator("b").count(), 20_000);
    assert.deepEqual(pngSize(await page.screenshot({ fullPage: true })), ["PNG", 1920, 10_000]);
    await context.close();
  },

  /** Prints how often the profile has been opened, counting in a cookie. */
  async profile() {
    const visit = async () => {
      const { context, page } = await open("profile");
      const count = Number(await page.evaluate("document.cookie.split('=')[1] ?? 0")) + 1;
      await page.evaluate(`document.cookie = 'visits=${count}; max-age=86400'`);
      await context.close();
      return count;
    };
    console.log(await visit(), await visit());
  },

  async killed() {
    const { context } = await open("profile");
    const closed = once(context, "close");
    process.kill((await processes(context)).main, "SIGKILL");
    await closed;
    assert(fs.lstatSync("profile/SingletonLock").isSymbolicLink());
    await cases.profile();
  },

  async cycles() {
    // A zombie has no executable.
    const runs = (pid) => fs.existsSync(`/proc/${pid}/exe`);
    for (let cycle = 0; cycle < 20; cycle++) {
      const { context } = await open("");
      const { all } = await processes(context);
      assert(all.some(runs));
      await context.close();
      await until(() => !all.some(runs));
    }
    assert.deepEqual(fs.readdirSync(process.env.TMPDIR), []);
  },

  /** The browser is Playwright's own, which no variable replaces. */
  async own() {
    const browser = await chromium.launch({ channel: "chromium" });
    assert.equal(pngSize(await (await browser.newPage()).screenshot())[0], "PNG");
    await browser.close();
  },

  where() {
    console.log(chromium.executablePath());
  },
};

await cases[process.argv[2]]();
