// Opens a report on a phone's screen, with every part unfolded, and prints what is there.

import { createRequire } from "node:module";

const { chromium } = createRequire(import.meta.url)("playwright-core");
const [executablePath, file] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath });
const seen = {};
for (const colorScheme of ["light", "dark"]) {
  const page = await browser.newPage({ colorScheme, viewport: { width: 360, height: 740 }, bypassCSP: true });
  let requests = 0;
  page.on("request", () => (requests += 1));
  await page.goto(`file://${file}`);
  for (const summary of await page.locator("article summary").all()) await summary.click();
  const facts = await page.locator("html").evaluate((root) => ({
    title: root.ownerDocument.title,
    text: root.innerText,
    foreign: root.querySelectorAll("script, img").length,
    bars: root.querySelectorAll(".track i").length,
    overflow: root.scrollWidth - root.clientWidth,
    background: root.ownerDocument.defaultView.getComputedStyle(root.querySelector("body")).backgroundColor,
  }));
  seen[colorScheme] = { requests, ...facts };
}
await browser.close();
console.log(JSON.stringify(seen));
