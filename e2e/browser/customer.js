// A new user signs up, pays, makes a tool call and finds its usage record.
// Each line on standard output is a command for the test's chain.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const readQR = require("jsqr");
const { PNG } = require("pngjs");
const { runScenario, auditPage, clickButton, clickLink, waitForText } = require("./helpers.js");

runScenario({ permissions: ["clipboard-read", "clipboard-write"] }, async (page) => {
  for (const name of ["terms", "privacy", "signin", ""]) {
    await page.goto("/" + name);
    await auditPage(page, name || "home");
  }
  await clickLink(page, "Create an account");
  await auditPage(page, "signup");
  await clickButton(page, "Create an account");
  await clickButton(page, "Copy");
  await waitForText(page, "Copied");
  const key = await page.getByText("sk-llamada-").textContent();
  assert.equal(await page.evaluate("navigator.clipboard.readText()"), key);
  await auditPage(page, "welcome");
  await page.getByLabel("I have saved my key").check();
  await clickButton(page, "Go to my account");
  assert.equal(await page.locator("#balance").textContent(), "$0.00");
  assert.equal(await page.evaluate("document.cookie"), "");

  await clickLink(page, "Top up");
  await page.getByLabel("Amount").fill("a lot");
  await clickButton(page, "Get an address");
  await waitForText(page, "not a valid amount");
  await page.getByLabel("Amount").fill("5");
  await clickButton(page, "Get an address");
  const address = await page.locator(".copyable code").textContent();
  await auditPage(page, "payment-waiting");
  const screenshot = PNG.sync.read(await page.locator(".qr").screenshot({ caret: "initial" }));
  const decodedURI = readQR(screenshot.data, screenshot.width, screenshot.height).data;
  assert.equal(decodedURI, await page.getByRole("link", { name: "Open in a wallet" }).getAttribute("href"));
  assert.ok(decodedURI.includes(address), decodedURI);
  console.log("pay", address, (await page.locator(".large-text").textContent()).split(" ")[0]);
  await waitForText(page, "Payment seen");
  await auditPage(page, "payment-pending");
  console.log("finalize");
  await waitForText(page, "$5.00 added");
  await auditPage(page, "payment-credited");
  await clickLink(page, "All top-ups");
  await waitForText(page, "$5.00 in USDC");
  await auditPage(page, "topup");

  await clickLink(page, "Playground");
  await waitForText(page, "No problems found");
  await clickButton(page, "Send");
  await page.getByLabel("Result of get_order_status").fill("Shipped. It arrives on Friday.");
  assert.deepEqual(JSON.parse(await page.locator(".call pre").textContent()), { order_id: "A-1042" });
  await clickButton(page, "Send the result");
  await page.locator(".usage").nth(1).waitFor();
  await page.getByRole("textbox", { name: "Message", exact: true }).waitFor();
  assert.match(await page.locator(".turn").last().textContent(), /Friday/);
  await auditPage(page, "playground");
  const costs = (await page.locator(".usage").allTextContents()).map((usage) => usage.split(" · ").pop());

  await clickLink(page, "Usage");
  await auditPage(page, "usage");
  assert.deepEqual(await page.locator("tbody td:last-child").allTextContents(), costs.reverse());
  const [download] = await Promise.all([page.waitForEvent("download"), clickLink(page, "Download CSV")]);
  assert.equal(fs.readFileSync(await download.path(), "utf8").trim().split("\n").length, 3);

  await clickLink(page, "Account");
  await page.getByLabel("Spending cap").fill("1.50");
  await page.locator(".fields").getByLabel("Your API key").fill(key);
  await clickButton(page, "Make a key");
  await auditPage(page, "key");
  await clickLink(page, "Back to my account");
  await page.locator("summary").last().click();
  await auditPage(page, "account");
  await page.goto("/topup/none");
  await auditPage(page, "error");
});
