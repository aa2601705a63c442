// Tests a model through OpenAI's SDK. Usage: node openai_chat.js MODEL
const assert = require("node:assert/strict");
const OpenAI = require("openai");
const order = require("../../examples/order.json");

const client = new OpenAI({ maxRetries: 0 });
const model = process.argv[2];

const createCompletion = (request) => client.chat.completions.create({ model, seed: 1, ...request });
const streamCompletion = (request) => client.chat.completions.stream({ model, seed: 1, ...request }).finalChatCompletion();

async function checkToolLoop(complete) {
  const messages = [...order.messages];
  const [first] = (await complete({ messages, tools: order.tools, max_tokens: 300 })).choices;
  assert.equal(first.finish_reason, "tool_calls");
  assert.equal(first.message.content, null);
  assert.equal(first.message.tool_calls.length, 1);
  const [call] = first.message.tool_calls;
  assert.equal(call.function.name, "get_order_status");
  assert.deepEqual(JSON.parse(call.function.arguments), { order_id: "A-1042" });

  const content = JSON.stringify({ order_id: "A-1042", status: "shipped" });
  messages.push(first.message, { role: "tool", tool_call_id: call.id, content });
  const [second] = (await complete({ messages, tools: order.tools, max_tokens: 300 })).choices;
  assert.equal(second.finish_reason, "stop");
  assert.match(second.message.content, /shipped/i);
  console.log(second.message.content);
}

async function checkJSONObject(complete) {
  const messages = [
    { role: "system", content: 'Reply in JSON with the key "sentiment": positive or negative.' },
    { role: "user", content: "This kettle broke after one day. Awful." },
  ];
  const reply = await complete({ messages, response_format: { type: "json_object" }, max_tokens: 150 });
  assert.equal(JSON.parse(reply.choices[0].message.content).sentiment, "negative");
}

async function main() {
  for (const complete of [createCompletion, streamCompletion]) {
    await checkToolLoop(complete);
    await checkJSONObject(complete);
  }
  await assert.rejects(createCompletion({ messages: order.messages, model: "absent" }), OpenAI.NotFoundError);
}

main();
