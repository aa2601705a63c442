// A user with scripts disabled, over plain HTTP, where the browser sends no Sec-Fetch-Site.
const assert = require("node:assert/strict");
const { runScenario, clickButton, clickLink, waitForText } = require("./helpers.js");

runScenario({ javaScriptEnabled: false }, async (page) => {
  await page.goto("/");
  await page.getByText("Gemini", { exact: true }).click();
  await waitForText(page, /"base_url": "http:\/\/example\.onion:\d+"/);
  await clickLink(page, "Create an account");
  await clickButton(page, "Create an account");
  const key = await page.getByText("sk-llamada-").textContent();
  await page.getByLabel("I have saved my key").check();
  await clickButton(page, "Go to my account");
  await clickButton(page, "Sign out");

  await page.goto("/usage");
  await page.getByLabel("Your API key").fill(key);
  await page.keyboard.press("Enter");
  await waitForText(page, "No calls yet");

  await clickLink(page, "Account");
  await page.getByLabel("Requests a minute").fill("7");
  await page.locator(".fields").getByLabel("Your API key").fill(key);
  await clickButton(page, "Make a key");
  await clickLink(page, "Back to my account");
  const limitedKey = page.getByRole("listitem").filter({ hasText: "7 requests a minute" });
  await limitedKey.locator("summary").click();
  await limitedKey.getByLabel("Your API key").fill(key);
  await limitedKey.getByRole("button").click();
  await limitedKey.waitFor({ state: "detached" });
  await waitForText(page, "No limits");

  await clickLink(page, "Top up");
  await clickButton(page, "Get an address");
  console.log("pay", await page.locator(".copyable code").textContent(), "10");
  console.log("finalize");
  await waitForText(page, "$10.00 added");
  await clickLink(page, "Account");
  assert.equal(await page.locator("#balance").textContent(), "$10.00");
});
