// Helpers for the console's scenarios in headless Chromium.
const assert = require("node:assert/strict");
const path = require("node:path");
const axe = require("axe-core");
const { chromium } = require("playwright-core");

const chromiumFlags = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
  // No host name resolves, except one that simulates an onion service on loopback.
  "--host-resolver-rules=MAP example.onion 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

// runScenario fails on a request to another origin, a CSP violation or an uncaught exception in a page.
async function runScenario(pageOptions, scenario) {
  const [executablePath, baseURL] = process.argv.slice(2);
  const browser = await chromium.launch({ executablePath, args: chromiumFlags });
  try {
    const page = await browser.newPage({ baseURL, viewport: { width: 1200, height: 800 }, ...pageOptions });
    const errors = [];
    page.setDefaultTimeout(60_000);
    page.on("request", (request) => request.url().startsWith(baseURL + "/") || errors.push(`a request to ${request.url()}`));
    page.on("console", (message) => /Content.Security.Policy/i.test(message.text()) && errors.push(message.text()));
    page.on("pageerror", (error) => errors.push(error.stack));
    await scenario(page);
    assert.deepEqual(errors, []);
  } finally {
    await browser.close();
  }
}

// auditPage checks layout and accessibility at two widths and in both color schemes.
// If LLAMADA_SHOTS is set, it saves screenshots in that directory.
async function auditPage(page, name) {
  await page.waitForLoadState();
  await page.evaluate(axe.source);
  for (const [colorScheme, width] of [["dark", 1200], ["dark", 360], ["light", 360], ["light", 1200]]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 800 });
    const variant = `${name}-${width}-${colorScheme}`;
    if (process.env.LLAMADA_SHOTS) {
      await page.screenshot({ path: path.join(process.env.LLAMADA_SHOTS, `${variant}.png`), fullPage: true, caret: "initial" });
    }
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), width, `${variant} overflows horizontally`);
    if ((colorScheme === "dark") === (width === 360)) {
      const { violations } = await page.evaluate("axe.run({ preload: false, resultTypes: ['violations'] })");
      assert.deepEqual(violations.map(({ help, nodes }) => `${help}: ${nodes[0].html}`), [], variant);
    }
  }
}

const clickButton = (page, name) => page.getByRole("button", { name, exact: true }).click();
const clickLink = (page, name) => page.getByRole("link", { name, exact: true }).click();
const waitForText = (page, text) => page.getByText(text).first().waitFor();

// doubleTapButton taps a submit button twice, as on a slow connection: the server handles the first request,
// but the second tap comes before the browser has the response.
async function doubleTapButton(page, name) {
  const box = await page.getByRole("button", { name, exact: true }).evaluate((button) => {
    button.scrollIntoView({ block: "center" });
    return button.getBoundingClientRect().toJSON();
  });
  const tap = () => page.mouse.click(box.x + box.width / 2, box.y + box.height / 2);
  const { promise: firstRequestHandled, resolve } = Promise.withResolvers();
  await page.route("**/*", (route) => resolve(route.fetch({ maxRedirects: 0 })), { times: 1 });
  await tap();
  const firstResponse = await firstRequestHandled;
  assert.ok([200, 303].includes(firstResponse.status()), `the first tap got status ${firstResponse.status()}, expected 200 or 303`);
  await Promise.all([page.waitForEvent("load"), tap()]);
}

module.exports = { runScenario, auditPage, clickButton, clickLink, waitForText, doubleTapButton };
