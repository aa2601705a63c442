// Reloading or double-tapping a form creates one account, key or top-up, and each top-up's page follows its own payment.
// Each line on standard output is a command for the test's chain.
const assert = require("node:assert/strict");
const { runScenario, clickButton, clickLink, waitForText, doubleTapButton } = require("./helpers.js");

runScenario({}, async (page) => {
  const readCopyable = () => page.locator(".copyable code").textContent();
  const expectSameAfterReload = async () => {
    const expected = await readCopyable();
    assert.equal((await page.reload()).request().method(), "POST");
    assert.equal(await readCopyable(), expected);
    return expected;
  };

  await page.goto("/signup");
  await doubleTapButton(page, "Create an account");
  const key = await expectSameAfterReload();
  await page.getByLabel("I have saved my key").check();
  await clickButton(page, "Go to my account");
  await waitForText(page, "Signed in");

  const [cookie] = await page.context().cookies();
  for (const [token, expectedStatus] of [[key, 200], [cookie.value, 401]]) {
    const response = await page.request.get("/v1/account", { headers: { Authorization: `Bearer ${token}` } });
    assert.equal(response.status(), expectedStatus);
  }

  await page.getByLabel("Spending cap").fill("1.50");
  await page.locator(".fields").getByLabel("Your API key").fill(key);
  await doubleTapButton(page, "Make a key");
  await expectSameAfterReload();
  await clickLink(page, "Back to my account");
  await waitForText(page, "spent of $1.50");
  assert.equal(await page.getByRole("listitem").count(), 2);

  await page.getByRole("listitem").filter({ hasText: "$1.50" }).locator("summary").click();
  await page.locator("details[open]").getByLabel("Your API key").fill(key);
  const revokeLabel = await page.locator("details[open] button").getAttribute("aria-label");
  await doubleTapButton(page, revokeLabel);
  assert.equal(await page.getByRole("listitem").count(), 1);
  assert.equal(await page.getByRole("alert").count(), 0);

  const topUps = [];
  for (const amount of ["5", "6", "7", "8"]) {
    await page.goto("/topup");
    assert.equal(await page.getByRole("listitem").count(), topUps.length);
    await page.getByLabel("Amount").fill(amount);
    await doubleTapButton(page, "Get an address");
    topUps.push({ address: await readCopyable(), url: page.url() });
  }
  assert.equal(new Set(topUps.map(({ address }) => address)).size, 4);
  await page.goto(topUps[0].url);
  console.log("pay", topUps[0].address, "5");
  console.log("finalize");
  await waitForText(page, "$5.00 added");
  await page.goto(topUps[3].url);
  assert.equal(await page.locator("#status .tag").first().textContent(), "waiting");
});
