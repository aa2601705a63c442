"""Test each server tool through the vendors' SDKs, with and without streaming.

Usage: server_tools.py URL PAGE_URL MCP_URL
"""

import sys

import anthropic
import openai
from google import genai
from google.genai import types

url, page_url, mcp = sys.argv[1:]
builtin_calls = f'«web_search {{"query": "tides"}}»«web_fetch {{"url": "{page_url}"}}»«code_execution {{"code": "6 * 7"}}»'
mcp_call_prompt = '«all__get-sum {"a": 2, "b": 3}»'


def check_messages(stream):
    client = anthropic.Anthropic(
        base_url=url, api_key="any", _strict_response_validation=True
    ).beta.messages
    history = [{"role": "user", "content": builtin_calls + mcp_call_prompt}]
    request = {
        "model": "scripted",
        "max_tokens": 9999,
        "messages": history,
        "mcp_servers": [{"type": "url", "name": "all", "url": mcp}],
        "tools": [
            {"type": "web_search_20250305", "name": "web_search"},
            {"type": "web_fetch_20250910", "name": "web_fetch"},
            {"type": "code_execution_20250825", "name": "code_execution"},
            {"type": "mcp_toolset", "mcp_server_name": "all"},
        ],
    }

    def send_request():
        if not stream:
            return client.create(**request)
        with client.stream(**request) as events:
            return events.get_final_message()

    reply = send_request()
    _, search, _, fetch, _, execution, mcp_call, mcp_result, text = reply.content
    assert (
        search.content[0].url == page_url
        and "twice a day" in fetch.content.content.source.data
    ), reply
    assert (
        execution.content.stdout == "42\n"
        and mcp_call.input == {"a": 2, "b": 3}
        and "is 5" in mcp_result.content[0].text
    ), reply
    assert (
        text.text == "All done."
        and reply.usage.server_tool_use.web_search_requests == 1
    ), reply
    history += [
        {"role": "assistant", "content": reply.content},
        {"role": "user", "content": "And?"},
    ]
    assert len(send_request().content) == 1, "the results were lost from the history"


def check_responses(stream):
    client = openai.OpenAI(
        base_url=url + "/v1", api_key="any", _strict_response_validation=True
    ).responses
    history = [{"role": "user", "content": builtin_calls + mcp_call_prompt}]
    tools = [
        {"type": "web_search"},
        {"type": "code_interpreter", "container": {"type": "auto"}},
        {"type": "mcp", "server_label": "all", "server_url": mcp},
    ]

    def send_request():
        if not stream:
            return client.create(model="scripted", input=history, tools=tools)
        with client.stream(model="scripted", input=history, tools=tools) as events:
            return events.get_final_response()

    reply = send_request()
    tool_list, search, fetch, execution, approval_request = reply.output
    assert (
        "get-sum" in [tool.name for tool in tool_list.tools]
        and search.action.sources[0].url == page_url
    ), reply
    assert (
        fetch.action.url == page_url
        and execution.outputs[0].logs == "42\n"
        and approval_request.type == "mcp_approval_request"
    ), reply
    history += [
        *reply.output,
        {
            "type": "mcp_approval_response",
            "approval_request_id": approval_request.id,
            "approve": True,
        },
    ]
    reply = send_request()
    assert "is 5" in reply.output[0].output and reply.output_text == "All done.", reply


def check_gemini(stream):
    client = genai.Client(api_key="any", http_options={"base_url": url})
    config = types.GenerateContentConfig(
        tools=[{"google_search": {}}, {"url_context": {}}, {"code_execution": {}}]
    )
    request = {"model": "scripted", "contents": builtin_calls, "config": config}
    chunks = (
        list(client.models.generate_content_stream(**request))
        if stream
        else [client.models.generate_content(**request)]
    )
    parts, last = (
        [part for chunk in chunks for part in chunk.parts],
        chunks[-1].candidates[0],
    )
    assert (
        parts[0].executable_code.code == "6 * 7"
        and parts[1].code_execution_result.output == "42\n"
    ), parts
    assert last.grounding_metadata.grounding_chunks[0].web.uri == page_url, last
    assert last.url_context_metadata.url_metadata[0].retrieved_url == page_url, last


for check_api in (check_messages, check_responses, check_gemini):
    check_api(False)
    check_api(True)
    print(check_api.__name__, "ok")
