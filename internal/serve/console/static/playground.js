// The conversation is stored only in this module's variables. Untrusted text is inserted only as text nodes.

/**
 * @typedef {{id: string, type: string, function: {name: string, arguments: string}}} ToolCall
 * @typedef {{role: string, content: string, reasoning_content?: string, tool_calls?: ToolCall[], tool_call_id?: string}} Message
 * @typedef {{prompt_tokens: number, completion_tokens: number, prompt_tokens_details: {cached_tokens: number}, cost?: string}} Usage
 * @typedef {{content?: string, reasoning_content?: string, tool_calls?: (ToolCall & {index: number})[]}} Delta
 * @typedef {{choices: {delta: Delta, finish_reason: string | null}[], usage?: Usage, error?: {message: string}}} Chunk
 * @typedef {{level: "error" | "warning" | "note", line?: number, tool?: string, path?: string, message: string}} Finding
 */

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} elementType
 * @returns {T}
 */
function getElement(id, elementType) {
  const element = document.getElementById(id);
  if (!(element instanceof elementType)) throw new Error(`The page has no ${elementType.name} with the id ${id}.`);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tagName
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function createElement(tagName, className, ...children) {
  const element = Object.assign(document.createElement(tagName), { className });
  element.append(...children);
  return element;
}

const page = {
  model: getElement("model", HTMLSelectElement),
  toolChoice: getElement("tool-choice", HTMLSelectElement),
  tools: getElement("tools", HTMLTextAreaElement),
  systemMessage: getElement("system-message", HTMLTextAreaElement),
  userMessage: getElement("user-message", HTMLTextAreaElement),
  userMessageLabel: getElement("user-message-label", HTMLElement),
  findings: getElement("findings", HTMLElement),
  log: getElement("log", HTMLElement),
  error: getElement("error", HTMLElement),
  form: getElement("message-form", HTMLFormElement),
  results: getElement("results", HTMLElement),
  sendButton: getElement("send", HTMLButtonElement),
  stopButton: getElement("stop", HTMLButtonElement),
  resetButton: getElement("reset", HTMLButtonElement),
};

/** @type {Message[]} */
let history = [];
/** @type {{call: ToolCall, field: HTMLTextAreaElement}[]} */
let pendingCalls = [];
let abortController = new AbortController();

/** An error that the server reported. Unlike a disconnect, it is never charged. */
class ServerError extends Error {}

/** @param {unknown} error */
const getErrorMessage = (error) => (error instanceof Error ? error.message : String(error));

/**
 * @param {string} path
 * @param {string} body
 * @param {AbortSignal} [signal]
 */
async function postJSON(path, body, signal) {
  const response = await fetch(path, { method: "POST", headers: { "Content-Type": "application/json" }, body, signal });
  if (response.ok) return response;
  const errorBody = await response.json().catch(() => null); // a proxy's error page may not be JSON
  throw new ServerError(errorBody?.error?.message ?? `The server responded with status ${response.status}.`);
}

const classByLevel = { error: "error", warning: "warning", note: "" };

/**
 * Lints the tools and shows the findings.
 * @returns {Promise<string | null>} the tools in the Chat format, or null if they have an error
 */
async function lintTools() {
  const text = page.tools.value;
  /** @type {{report: {errors: number, findings: Finding[]}, tools: string}} */
  let result = { report: { errors: 0, findings: [] }, tools: "[]" };
  try {
    if (!/^[\s[\]]*$/.test(text)) result = await (await postJSON("/playground/check", text)).json();
  } catch (error) {
    result.report = { errors: 1, findings: [{ level: "error", message: getErrorMessage(error) }] };
  }
  if (text === page.tools.value) {
    const items = result.report.findings.map(({ level, line, tool, path, message }) => {
      const label = [level, line && `line ${line}`, tool, path].filter(Boolean).join(" · ");
      return createElement("li", `notice ${classByLevel[level]}`, createElement("strong", "", label), `: ${message}`);
    });
    page.findings.replaceChildren(...(items.length ? items : [createElement("li", "notice success", "No problems found.")]));
  }
  return result.report.errors ? null : result.tools;
}

/**
 * Parses the server-sent events of a Chat stream.
 * @param {Response} response
 * @returns {AsyncGenerator<Chunk>}
 */
async function* readChunks(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  while (reader) {
    const { done, value } = await reader.read();
    if (done) break;
    const lines = (partialLine + value).split("\n");
    partialLine = lines.pop() ?? "";
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      /** @type {Chunk} */
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new ServerError(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The connection closed before the reply was complete.");
}

/**
 * @param {Usage} usage
 * @param {number} elapsedMs
 */
function renderUsage(usage, elapsedMs) {
  const input = `${usage.prompt_tokens} tokens in (${usage.prompt_tokens_details.cached_tokens} cached)`;
  const cost = usage.cost && `$${usage.cost.replace(/(\.\d\d\d*?)0+$/, "$1")}`;
  const items = [input, `${usage.completion_tokens} out`, `${(elapsedMs / 1000).toFixed(2)} s`, cost];
  return createElement("p", "usage", items.filter(Boolean).join(" · "));
}

/**
 * @param {Message[]} messages
 * @param {string} tools
 */
function buildRequestBody(messages, tools) {
  // If a call were required after results too, the model could never answer in text.
  const isAfterRequiredCall = page.toolChoice.value === "required" && pendingCalls.length > 0;
  const systemMessages = page.systemMessage.value.trim() ? [{ role: "system", content: page.systemMessage.value }] : [];
  const request = JSON.stringify({
    model: page.model.value,
    messages: [...systemMessages, ...messages],
    tool_choice: isAfterRequiredCall ? "auto" : page.toolChoice.value,
    stream: true,
    stream_options: { include_usage: true },
  });
  return `{"tools":${tools},${request.slice(1)}`;
}

/**
 * Streams the model's reply into turnElement. After Stop or a lost connection it returns the partial reply, because that is charged.
 * @param {string} requestBody
 * @param {HTMLElement} turnElement
 * @returns {Promise<Message>}
 */
async function streamReply(requestBody, turnElement) {
  const startTime = performance.now();
  const response = await postJSON("/playground/chat", requestBody, abortController.signal);

  const [reasoningElement, textElement] = [createElement("p", "message reasoning"), createElement("p", "message")];
  /** @type {{call: ToolCall, element: HTMLElement}[]} */
  const calls = [];
  /** @type {(element: HTMLElement, text?: string) => void} */
  const appendText = (element, text) => {
    if (text) (element.isConnected ? element : turnElement.appendChild(element)).append(text);
  };
  let truncationNotice = "";
  try {
    for await (const { choices, usage } of readChunks(response)) {
      for (const { delta, finish_reason } of choices) {
        appendText(reasoningElement, delta.reasoning_content);
        appendText(textElement, delta.content);
        for (const { index, id, function: functionDelta } of delta.tool_calls ?? []) {
          if (id) {
            const call = { id, type: "function", function: { name: functionDelta.name, arguments: "" } };
            calls[index] = { call, element: createElement("pre", "") };
            turnElement.append(createElement("div", "call", createElement("strong", "", functionDelta.name), calls[index].element));
          }
          calls[index].call.function.arguments += functionDelta.arguments;
          calls[index].element.append(functionDelta.arguments);
        }
        if (finish_reason === "length") truncationNotice = "The reply was truncated.";
      }
      if (usage) turnElement.append(renderUsage(usage, performance.now() - startTime));
    }
  } catch (error) {
    if (error instanceof ServerError || !turnElement.hasChildNodes()) throw error;
    truncationNotice = `${abortController.signal.aborted ? "Stopped." : "The connection was lost."} The tokens so far count as usage.`;
  }
  if (truncationNotice) {
    turnElement.append(createElement("p", "notice warning", truncationNotice, calls.length ? " The calls in this reply are dropped." : ""));
  }
  return {
    role: "assistant",
    content: textElement.textContent ?? "",
    reasoning_content: reasoningElement.textContent || undefined,
    tool_calls: calls.length && !truncationNotice ? calls.map(({ call }) => call) : undefined,
  };
}

/**
 * Shows a result field for each call or, if there is none, the field for the next message.
 * @param {ToolCall[]} calls
 */
function showInputFields(calls) {
  pendingCalls = calls.map((call) => ({ call, field: Object.assign(createElement("textarea", ""), { rows: 2, required: true }) }));
  page.results.replaceChildren(
    ...pendingCalls.map(({ call, field }, i) =>
      createElement("label", "", `Result of ${call.function.name}${calls.length > 1 ? `, call ${i + 1}` : ""}`, field),
    ),
  );
  page.userMessageLabel.hidden = page.userMessage.disabled = calls.length > 0;
  page.sendButton.textContent = calls.length ? "Send the result" + (calls.length > 1 ? "s" : "") : "Send";
  (pendingCalls[0]?.field ?? page.userMessage).focus();
}

/** @param {boolean} isBusy */
function setBusy(isBusy) {
  page.sendButton.disabled = page.resetButton.disabled = isBusy;
  page.stopButton.hidden = !isBusy;
  for (const field of page.form.querySelectorAll("textarea")) field.readOnly = isBusy;
}

// sendMessages changes the history only when there is a reply, so that the same input can be sent again after an error.
async function sendMessages() {
  /** @type {Message[]} */
  const newMessages = pendingCalls.map(({ call, field }) => ({ role: "tool", tool_call_id: call.id, content: field.value }));
  const messageElements = pendingCalls.map(({ call, field }) =>
    createElement("p", "message result", createElement("small", "", `Result of ${call.function.name}`), field.value),
  );
  if (!newMessages.length) {
    newMessages.push({ role: "user", content: page.userMessage.value });
    messageElements.push(createElement("p", "message user", page.userMessage.value));
  }
  const turnElement = createElement("div", "turn");
  page.log.append(...messageElements, turnElement);
  turnElement.ariaBusy = "true";
  page.error.hidden = true;
  abortController = new AbortController();
  setBusy(true);
  try {
    const tools = await lintTools();
    if (tools === null) throw new Error("Nothing was sent, because the tools have an error.");
    const reply = await streamReply(buildRequestBody([...history, ...newMessages], tools), turnElement);
    history.push(...newMessages, reply);
    page.userMessage.value = "";
    showInputFields(reply.tool_calls ?? []);
  } catch (error) {
    for (const element of [...messageElements, turnElement]) element.remove();
    page.error.textContent = abortController.signal.aborted
      ? "Stopped before any output. If the model had processed the prompt, that counts as usage."
      : getErrorMessage(error);
    page.error.hidden = false;
  } finally {
    turnElement.ariaBusy = "false";
    setBusy(false);
  }
}

page.form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!page.sendButton.disabled) sendMessages();
});
page.form.addEventListener("keydown", (event) => {
  if (event.target instanceof HTMLTextAreaElement && event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    page.form.requestSubmit();
  }
});
page.stopButton.addEventListener("click", () => abortController.abort());
page.resetButton.addEventListener("click", () => {
  page.userMessage.value = history[0]?.content ?? page.userMessage.value;
  history = [];
  for (const element of page.log.querySelectorAll(":scope > :not(.empty)")) element.remove();
  page.error.hidden = true;
  showInputFields([]);
});

let debounceTimer = 0;
page.tools.addEventListener("input", () => {
  clearTimeout(debounceTimer);
  debounceTimer = window.setTimeout(lintTools, 600);
});

setBusy(false);
lintTools();
