// Runs the jobs from standard input through the vendors' SDKs, and prints the outcomes.
//
// Each API has a generator that yields a turn and receives the results of that turn's
// tool calls. It stores the history as the SDK's own objects.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const Anthropic = require("@anthropic-ai/sdk");
const OpenAI = require("openai");

const createOpenAIClient = (job) => new OpenAI({ baseURL: `${job.url}/v1`, apiKey: "any", maxRetries: 0 });
const filterByType = (items, ...types) => items.filter((item) => types.includes(item.type));
const joinTexts = (items, getText) => items.map(getText).join("");

async function* converseWithChat(job) {
  const client = createOpenAIClient(job);
  await client.models.retrieve(job.model);
  const named = { type: "function", function: { name: job.name } };
  const subset = { type: "allowed_tools", allowed_tools: { mode: "required", tools: [named] } };
  const request = {
    model: job.model,
    max_completion_tokens: job.limit,
    messages: [{ role: "user", content: job.prompt }],
    tools: job.tools.map((tool) => ({ type: "function", function: tool, defer_loading: job.search || undefined })),
    tool_choice: { named, subset }[job.choice] ?? job.choice,
    parallel_tool_calls: !job.single,
    response_format: job.schema && { type: "json_schema", json_schema: { name: "answer", schema: job.schema } },
    reasoning_effort: job.think ? "low" : undefined,
  };
  for (;;) {
    let reply;
    let reasoning = ""; // the SDK keeps only the last fragment
    if (job.stream) {
      const stream = client.chat.completions.stream({ ...request, stream_options: { include_usage: true } });
      stream.on("chunk", (chunk) => (reasoning += chunk.choices[0]?.delta.reasoning ?? ""));
      reply = await stream.finalChatCompletion();
    } else {
      reply = await client.chat.completions.create(request);
    }
    const { message, finish_reason } = reply.choices[0];
    const isTruncated = finish_reason === "length";
    const calls = isTruncated ? [] : (message.tool_calls ?? []);
    const results = yield {
      text: message.content ?? "",
      reasoning: reasoning || message.reasoning,
      calls: calls.map((call) => [call.function.name, JSON.parse(call.function.arguments)]),
      is_truncated: isTruncated,
      prompt_tokens: reply.usage.prompt_tokens,
      cached_tokens: reply.usage.prompt_tokens_details.cached_tokens,
    };
    request.messages.push(
      reasoning ? { ...message, reasoning_content: reasoning } : message,
      ...calls.map((call, i) => ({ role: "tool", tool_call_id: call.id, content: results[i] })),
    );
    request.tool_choice = "auto";
  }
}

async function* converseWithResponses(job) {
  const client = createOpenAIClient(job);
  const named = { type: "function", name: job.name };
  const request = {
    model: job.model,
    input: [{ role: "user", content: job.prompt }],
    tools: job.tools.map((tool) => ({ type: "function", defer_loading: job.search, ...tool })),
    tool_choice: { named, subset: { type: "allowed_tools", mode: "required", tools: [named] } }[job.choice] ?? job.choice,
    parallel_tool_calls: !job.single,
    text: job.schema && { format: { type: "json_schema", name: "answer", schema: job.schema } },
    reasoning: job.think ? { effort: "low" } : undefined,
  };
  if (job.search) request.tools.push({ type: "tool_search" });
  if (job.lark) request.tools.push({ type: "custom", name: job.name, format: { type: "grammar", syntax: "lark", definition: job.lark } });
  for (;;) {
    const countedTokens = (await client.responses.inputTokens.count(request)).input_tokens;
    const limitedRequest = { ...request, max_output_tokens: job.limit };
    const reply = await (job.stream ? client.responses.stream(limitedRequest).finalResponse() : client.responses.create(limitedRequest));
    const calls = filterByType(reply.output, "function_call", "custom_tool_call");
    const results = yield {
      text: joinTexts(filterByType(reply.output, "message"), (item) => item.content[0].text),
      reasoning: joinTexts(filterByType(reply.output, "reasoning"), (item) => item.content[0].text),
      calls: calls.map((call) => [call.name, call.input ?? JSON.parse(call.arguments)]),
      is_truncated: reply.status === "incomplete",
      prompt_tokens: reply.usage.input_tokens,
      cached_tokens: reply.usage.input_tokens_details.cached_tokens,
      counted_tokens: countedTokens,
    };
    const outputs = calls.map((call, i) => ({ type: `${call.type}_output`, call_id: call.call_id, output: results[i] }));
    request.input.push(...reply.output, ...outputs);
    request.tool_choice = "auto";
  }
}

async function* converseWithMessages(job) {
  const client = new Anthropic({ baseURL: job.url, authToken: "any", maxRetries: 0 });
  assert.equal((await client.models.list()).data[0].id, job.model);
  const request = {
    model: job.model,
    messages: [{ role: "user", content: job.prompt }],
    tools: job.tools.map(({ parameters, ...tool }) => ({ ...tool, input_schema: parameters, defer_loading: job.search, strict: true })),
    tool_choice: {
      type: { required: "any", named: "tool" }[job.choice] ?? job.choice,
      name: job.name || undefined,
      disable_parallel_tool_use: job.single,
    },
    output_config: job.schema && { format: { type: "json_schema", schema: job.schema } },
    thinking: job.think ? { type: "enabled", budget_tokens: 100 } : undefined,
  };
  if (job.search) request.tools.push({ type: "tool_search_tool_regex_20251119", name: "tool_search_tool_regex" });
  if (job.prefill) request.messages.push({ role: "assistant", content: job.prefill });
  for (;;) {
    const countedTokens = (await client.messages.countTokens(request)).input_tokens;
    const limitedRequest = { ...request, max_tokens: job.limit };
    const reply = await (job.stream ? client.messages.stream(limitedRequest).finalMessage() : client.messages.create(limitedRequest));
    const isTruncated = reply.stop_reason === "max_tokens";
    const calls = isTruncated ? [] : filterByType(reply.content, "tool_use");
    const results = yield {
      text: joinTexts(filterByType(reply.content, "text"), (block) => block.text),
      reasoning: joinTexts(filterByType(reply.content, "thinking"), (block) => block.thinking),
      calls: calls.map((call) => [call.name, call.input]),
      is_truncated: isTruncated,
      prompt_tokens: reply.usage.input_tokens + reply.usage.cache_read_input_tokens,
      cached_tokens: reply.usage.cache_read_input_tokens,
      counted_tokens: countedTokens,
    };
    request.messages.push(
      { role: "assistant", content: reply.content },
      { role: "user", content: calls.map((call, i) => ({ type: "tool_result", tool_use_id: call.id, content: results[i] })) },
    );
    request.tool_choice = { type: "auto" };
  }
}

async function* converseWithGemini(job, sdk) {
  const client = new sdk.GoogleGenAI({ apiKey: "any", httpOptions: { baseUrl: job.url } });
  assert.equal((await client.models.list()).page[0].name, `models/${job.model}`);
  assert.ok((await client.models.countTokens({ model: job.model, contents: "Hi" })).totalTokens);
  const mode = { auto: "VALIDATED", none: "NONE" }[job.choice] ?? "ANY";
  const config = {
    maxOutputTokens: job.limit,
    tools: [{ functionDeclarations: job.tools }],
    toolConfig: { functionCallingConfig: { mode, allowedFunctionNames: job.name ? [job.name] : undefined } },
    responseMimeType: job.schema ? "application/json" : undefined,
    responseSchema: job.schema ?? undefined,
    thinkingConfig: job.think ? { includeThoughts: true, thinkingBudget: -1 } : undefined,
  };
  const session = client.chats.create({ model: job.model });
  for (let message = job.prompt; ; config.toolConfig = undefined) {
    const chunks = [];
    const replies = job.stream ? await session.sendMessageStream({ message, config }) : [await session.sendMessage({ message, config })];
    for await (const chunk of replies) chunks.push(chunk);
    const parts = chunks.flatMap((chunk) => chunk.candidates[0].content.parts);
    const calls = parts.flatMap((part) => part.functionCall ?? []);
    const results = yield {
      text: joinTexts(parts, (part) => (part.thought ? "" : (part.text ?? ""))),
      reasoning: joinTexts(parts, (part) => (part.thought ? part.text : "")),
      calls: calls.map((call) => [call.name, call.args]),
      is_truncated: chunks.at(-1).candidates[0].finishReason === "MAX_TOKENS",
      prompt_tokens: chunks.at(-1).usageMetadata.promptTokenCount,
      cached_tokens: chunks.at(-1).usageMetadata.cachedContentTokenCount,
    };
    message = calls.map(({ id, name }, i) => ({ functionResponse: { id, name, response: { output: results[i] } } }));
  }
}

const conversationFactories = {
  chat: converseWithChat,
  responses: converseWithResponses,
  messages: converseWithMessages,
  gemini: (job) => converseWithGemini(job, require("@google/genai")),
  "gemini-1.30": (job) => converseWithGemini(job, require("genai-of-gemini-cli")),
};

async function runJob(job) {
  const conversation = conversationFactories[job.client](job);
  try {
    const turns = [(await conversation.next()).value];
    while (turns.at(-1).calls.length > 0 && turns.length < 4) {
      turns.push((await conversation.next(turns.at(-1).calls.map(() => job.result))).value);
    }
    return { turns };
  } catch (error) {
    return { error: error.message };
  }
}

async function main() {
  const outcomes = [];
  for (const job of JSON.parse(fs.readFileSync(0, "utf8"))) outcomes.push(await runJob(job));
  console.log(JSON.stringify(outcomes));
}

main();
