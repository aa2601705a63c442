// The playground by keyboard, with a scripted model that generates markup.
const assert = require("node:assert/strict");
const { runScenario, auditPage, clickButton, waitForText } = require("./helpers.js");

const markup = "<img src=x onerror=alert(1)>";

runScenario({}, async (page) => {
  await page.goto("/playground");
  await waitForText(page, "No problems found");
  const [tools, message] = [page.getByLabel("Tools, in the form"), page.getByRole("textbox", { name: "Message", exact: true })];

  await tools.fill('[{"name": "note", "input_schema": {"type": "object", "properties": {"text": {"type": "str"}}}}]');
  await waitForText(page, '"str" is not a type');
  await message.fill(markup);
  await message.press("Enter");
  await waitForText(page, "Nothing was sent");
  assert.equal(await message.inputValue(), markup);
  await auditPage(page, "playground-findings");

  await tools.fill((await tools.inputValue()).replace('"str"', '"string"'));
  await page.getByLabel("Tool choice").selectOption("required");
  await message.press("Enter");
  for (const [call, result] of [[1, markup], [2, "fine"]]) await page.getByLabel(`Result of note, call ${call}`).fill(result);
  await auditPage(page, "playground-calls");
  await page.keyboard.press("Enter");
  await message.waitFor();
  assert.deepEqual(await page.locator("#log :is(.message, pre)").allTextContents(), [
    markup,
    `{"text": "${markup}"}`,
    `{"text": "${"long".repeat(40)}"}`,
    `Result of note${markup}`,
    "Result of notefine",
    `Noted ${markup}`,
  ]);
  assert.equal(await page.locator("#log img").count(), 0);
  assert.match(await page.locator(".usage").last().textContent(), /^\d+ tokens in \(\d+ cached\) · \d+ out · [\d.]+ s$/);

  // A turn that fails, or is stopped before any output, leaves the conversation as it was.
  await page.keyboard.insertText("word ".repeat(9000));
  await page.keyboard.press("Enter");
  await page.getByRole("alert").getByText("tokens").waitFor();
  await page.route("**/playground/chat", () => {});
  await message.fill("Again");
  await message.press("Enter");
  await clickButton(page, "Stop");
  await page.getByRole("button", { name: "Stop" }).waitFor({ state: "hidden" });
  assert.equal(await page.locator(".turn").count(), 2);
  assert.equal(await message.inputValue(), "Again");

  await waitForText(page, "Stopped before any output");
  await page.unroute("**/playground/chat");

  // A turn that is stopped after output is charged, so it stays in the page and in the history.
  await page.getByLabel("Tool choice").selectOption("auto");
  await message.fill("Stall");
  await message.press("Enter");
  await page.locator(".turn").nth(2).getByText("Noted").waitFor();
  await clickButton(page, "Stop");
  await waitForText(page, "Stopped. The tokens so far count as usage.");
  await message.fill("Continue");
  const [request] = await Promise.all([page.waitForRequest("**/playground/chat"), message.press("Enter")]);
  const lastMessages = request.postDataJSON().messages.slice(-3);
  assert.deepEqual(lastMessages.map(({ content }) => content), ["Stall", `Noted ${markup}`, "Continue"]);
  await page.locator(".turn").nth(3).locator(".usage").waitFor();
  assert.equal(await page.locator(".turn").nth(2).locator(".message").textContent(), `Noted ${markup}`);

  await clickButton(page, "Start over");
  assert.equal(await page.locator(".turn").count(), 0);
  await tools.fill("");
  await clickButton(page, "Send");
  await page.locator(".usage").waitFor();
  assert.equal(await page.evaluate("localStorage.length + sessionStorage.length"), 0);
});
