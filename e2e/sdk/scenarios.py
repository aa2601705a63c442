"""Run the jobs from standard input through the vendors' SDKs, and print the outcomes.

Each API has a generator that yields a turn and receives the results of that turn's
tool calls. It stores the history as the SDK's own objects.
"""

import json
import sys

import anthropic
import openai
from google import genai


def create_turn(
    text,
    reasoning,
    calls,
    is_truncated,
    prompt_tokens,
    cached_tokens,
    counted_tokens=None,
):
    return locals()


def create_openai_client(job):
    return openai.OpenAI(base_url=job["url"] + "/v1", api_key="any", max_retries=0)


def converse_with_chat(job):
    client = create_openai_client(job)
    client.models.retrieve(job["model"])
    history = [{"role": "user", "content": job["prompt"]}]
    request = {"model": job["model"], "max_tokens": job["limit"], "messages": history}
    deferred = {"defer_loading": True} if job["search"] else {}
    request["tools"] = [
        {"type": "function", "function": t, **deferred} for t in job["tools"]
    ]
    named = {"type": "function", "function": {"name": job["name"]}}
    subset = {"mode": "required", "tools": [named]}
    request["tool_choice"] = {
        "named": named,
        "subset": {"type": "allowed_tools", "allowed_tools": subset},
    }.get(job["choice"], job["choice"])
    request["parallel_tool_calls"] = not job["single"]
    if job["schema"]:
        output_format = {"name": "answer", "schema": job["schema"], "strict": True}
        request["response_format"] = {
            "type": "json_schema",
            "json_schema": output_format,
        }
    if job["think"]:
        request["reasoning_effort"] = "low"
    while True:
        if job["stream"]:
            state = openai.lib.streaming.chat.ChatCompletionStreamState()
            usage = {"include_usage": True}
            chunks = client.chat.completions.create(
                stream=True, stream_options=usage, **request
            )
            for chunk in chunks:
                state.handle_chunk(chunk)
            reply = state.current_completion_snapshot
        else:
            reply = client.chat.completions.create(**request)
        message, is_truncated = (
            reply.choices[0].message,
            reply.choices[0].finish_reason == "length",
        )
        calls = [] if is_truncated else message.tool_calls or []
        results = yield create_turn(
            message.content or "",
            getattr(message, "reasoning_content", ""),
            [[c.function.name, json.loads(c.function.arguments)] for c in calls],
            is_truncated,
            reply.usage.prompt_tokens,
            reply.usage.prompt_tokens_details.cached_tokens,
        )
        history.append(message)
        for call, result in zip(calls, results):
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})
        request["tool_choice"] = "auto"


def converse_with_responses(job):
    client = create_openai_client(job)
    history = [{"role": "user", "content": job["prompt"]}]
    request = {"model": job["model"], "input": history}
    request["tools"] = [
        {"type": "function", "strict": True, "defer_loading": job["search"], **t}
        for t in job["tools"]
    ]
    if job["search"]:
        request["tools"].append({"type": "tool_search"})
    if job["lark"]:
        output_format = {"type": "grammar", "syntax": "lark", "definition": job["lark"]}
        request["tools"].append(
            {"type": "custom", "name": job["name"], "format": output_format}
        )
    named = {"type": "function", "name": job["name"]}
    request["tool_choice"] = {
        "named": named,
        "subset": {"type": "allowed_tools", "mode": "required", "tools": [named]},
    }.get(job["choice"], job["choice"])
    request["parallel_tool_calls"] = not job["single"]
    if job["schema"]:
        output_format = {
            "type": "json_schema",
            "name": "answer",
            "schema": job["schema"],
        }
        request["text"] = {"format": output_format}
    if job["think"]:
        request["reasoning"] = {"effort": "low"}
    while True:
        counted_tokens = client.responses.input_tokens.count(**request).input_tokens
        if job["stream"]:
            with client.responses.stream(
                max_output_tokens=job["limit"], **request
            ) as events:
                reply = list(events)[-1].response
        else:
            reply = client.responses.create(max_output_tokens=job["limit"], **request)
        kinds = ("function_call", "custom_tool_call")
        calls = [item for item in reply.output if item.type in kinds]
        results = yield create_turn(
            reply.output_text,
            "".join(i.content[0].text for i in reply.output if i.type == "reasoning"),
            [
                [c.name, c.input if job["lark"] else json.loads(c.arguments)]
                for c in calls
            ],
            reply.status == "incomplete",
            reply.usage.input_tokens,
            reply.usage.input_tokens_details.cached_tokens,
            counted_tokens,
        )
        history += reply.output
        for call, result in zip(calls, results):
            kind = call.type + "_output"
            history.append({"type": kind, "call_id": call.call_id, "output": result})
        request["tool_choice"] = "auto"


def converse_with_messages(job):
    client = anthropic.Anthropic(base_url=job["url"], api_key="any", max_retries=0)
    assert [model.id for model in client.models.list()] == [job["model"]]
    history = [{"role": "user", "content": job["prompt"]}]
    if job["prefill"]:
        history.append({"role": "assistant", "content": job["prefill"]})
    request = {"model": job["model"], "messages": history}
    request["tools"] = [
        {
            "name": tool["name"],
            "description": tool["description"],
            "input_schema": tool["parameters"],
            "defer_loading": job["search"],
            "cache_control": {"type": "ephemeral"},
        }
        for tool in job["tools"]
    ]
    if job["search"]:
        name = "tool_search_tool_bm25"
        request["tools"].append({"type": name + "_20251119", "name": name})
    kind = {"required": "any", "named": "tool"}.get(job["choice"], job["choice"])
    request["tool_choice"] = {"type": kind, "disable_parallel_tool_use": job["single"]}
    if kind == "tool":
        request["tool_choice"]["name"] = job["name"]
    if job["schema"]:
        output_format = {"type": "json_schema", "schema": job["schema"]}
        request["output_config"] = {"format": output_format}
    if job["think"]:
        request["thinking"] = {"type": "adaptive"}
    while True:
        counted_tokens = client.messages.count_tokens(**request).input_tokens
        if job["stream"]:
            with client.messages.stream(max_tokens=job["limit"], **request) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(max_tokens=job["limit"], **request)
        is_truncated = reply.stop_reason == "max_tokens"
        calls = (
            [] if is_truncated else [b for b in reply.content if b.type == "tool_use"]
        )
        results = yield create_turn(
            "".join(b.text for b in reply.content if b.type == "text"),
            "".join(b.thinking for b in reply.content if b.type == "thinking"),
            [[call.name, call.input] for call in calls],
            is_truncated,
            reply.usage.input_tokens + reply.usage.cache_read_input_tokens,
            reply.usage.cache_read_input_tokens,
            counted_tokens,
        )
        blocks = [
            {"type": "tool_result", "tool_use_id": call.id, "content": result}
            for call, result in zip(calls, results)
        ]
        history.append({"role": "assistant", "content": reply.content})
        history.append({"role": "user", "content": blocks})
        request["tool_choice"] = {"type": "auto"}


def converse_with_gemini(job):
    client = genai.Client(api_key="any", http_options={"base_url": job["url"]})
    assert [model.name for model in client.models.list()] == ["models/" + job["model"]]
    assert client.models.count_tokens(model=job["model"], contents="Hi").total_tokens
    modes = {"auto": "AUTO", "none": "NONE"}
    calling_config = {"mode": modes.get(job["choice"], "ANY")}
    if job["name"]:
        calling_config["allowed_function_names"] = [job["name"]]
    config = {
        "max_output_tokens": job["limit"],
        "tools": [{"function_declarations": job["tools"]}],
        "tool_config": {"function_calling_config": calling_config},
        "automatic_function_calling": {"disable": True},
    }
    if job["schema"]:
        config["response_mime_type"] = "application/json"
        config["response_json_schema"] = job["schema"]
    if job["think"]:
        config["thinking_config"] = {"include_thoughts": True}
    session, message = client.chats.create(model=job["model"]), job["prompt"]
    while True:
        if job["stream"]:
            chunks = list(session.send_message_stream(message, config=config))
        else:
            chunks = [session.send_message(message, config=config)]
        parts = [part for chunk in chunks for part in chunk.parts]
        calls = [part.function_call for part in parts if part.function_call]
        results = yield create_turn(
            "".join(part.text or "" for part in parts if not part.thought),
            "".join(part.text for part in parts if part.thought),
            [[call.name, call.args] for call in calls],
            chunks[-1].candidates[0].finish_reason == "MAX_TOKENS",
            chunks[-1].usage_metadata.prompt_token_count,
            chunks[-1].usage_metadata.cached_content_token_count,
        )
        message = [
            genai.types.Part.from_function_response(
                name=call.name, response={"output": result}
            )
            for call, result in zip(calls, results)
        ]
        config["tool_config"] = None


CONVERSATION_FACTORIES = {
    "chat": converse_with_chat,
    "responses": converse_with_responses,
    "messages": converse_with_messages,
    "gemini": converse_with_gemini,
}


def run_job(job):
    conversation = CONVERSATION_FACTORIES[job["client"]](job)
    try:
        turns = [next(conversation)]
        while turns[-1]["calls"] and len(turns) < 4:
            turns.append(conversation.send([job["result"]] * len(turns[-1]["calls"])))
    except (openai.APIError, anthropic.APIError, genai.errors.APIError) as error:
        return {"error": str(error)}
    return {"turns": turns}


json.dump([run_job(job) for job in json.load(sys.stdin)], sys.stdout)
