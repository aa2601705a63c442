"""Test a model through OpenAI's SDK. Usage: openai_chat.py MODEL"""

import json
import sys
from pathlib import Path

import openai
import pydantic

client = openai.OpenAI(max_retries=0)
model = sys.argv[1]
order = json.loads((Path(__file__).parents[2] / "examples/order.json").read_text())

# Without billing, the cached count is rounded down to a message boundary, which
# excludes the tokens of "\n<|im_start|>assistant\n".
GENERATION_PROMPT_TOKENS = 5


def create_completion(**request):
    return client.chat.completions.create(model=model, seed=1, **request)


def stream_completion(**request):
    # The SDK's stream helper requires strict tools.
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    options = {"include_usage": True}
    for chunk in create_completion(stream=True, stream_options=options, **request):
        state.handle_chunk(chunk)
    return state.get_final_completion()


def check_tool_loop(complete):
    messages = list(order["messages"])
    first = complete(messages=messages, tools=order["tools"], max_tokens=300)
    message = first.choices[0].message
    assert first.choices[0].finish_reason == "tool_calls", first
    assert message.content is None, first
    (call,) = message.tool_calls
    assert call.function.name == "get_order_status", first
    assert json.loads(call.function.arguments) == {"order_id": "A-1042"}, first

    result = json.dumps({"order_id": "A-1042", "status": "shipped"})
    messages += [message, {"role": "tool", "tool_call_id": call.id, "content": result}]
    second = complete(messages=messages, tools=order["tools"], max_tokens=300)
    answer = second.choices[0]
    assert answer.finish_reason == "stop", second
    assert "shipped" in answer.message.content.lower(), second
    cached_count = second.usage.prompt_tokens_details.cached_tokens
    assert cached_count >= first.usage.prompt_tokens - GENERATION_PROMPT_TOKENS, second
    print(answer.message.content)


REVIEW_MESSAGES = [
    {
        "role": "system",
        "content": 'Reply in JSON with the key "sentiment": positive or negative.',
    },
    {"role": "user", "content": "I love this kettle. It works perfectly."},
]


def check_json_object(complete):
    reply = complete(
        messages=REVIEW_MESSAGES,
        response_format={"type": "json_object"},
        max_tokens=150,
    )
    assert json.loads(reply.choices[0].message.content)["sentiment"] == "positive"


class Rating(pydantic.BaseModel):
    sentiment: str
    stars: int = pydantic.Field(ge=1, le=5)


def check_structured_output():
    reply = client.chat.completions.parse(
        model=model, messages=REVIEW_MESSAGES, response_format=Rating, max_tokens=150
    )
    assert isinstance(reply.choices[0].message.parsed, Rating), reply


def check_rejection():
    try:
        create_completion(messages=REVIEW_MESSAGES, tools=[], tool_choice="required")
    except openai.BadRequestError as error:
        assert error.param == "tool_choice", error
    else:
        raise AssertionError("a required call with no tools was accepted")


assert model in [entry.id for entry in client.models.list()]
for complete in create_completion, stream_completion:
    check_tool_loop(complete)
    check_json_object(complete)
check_structured_output()
check_rejection()
