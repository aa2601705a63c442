"""Encode Chat Completions requests with each model vendor's template or encoder.

Usage: prompts.py MODELS_DIRECTORY < job.json > prompts.json

MODELS_DIRECTORY is the output of models.py. The job has the "date", the names of the
"models" and the "requests". Each prompt has either token IDs or the encoder's error.
"""

import base64
import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import deepseek_recipe as deepseek
import openai_harmony as harmony
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from tokenizers import Tokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode
from transformers.utils.chat_template_utils import render_jinja_template

Request = dict[str, Any]
Encoder = Callable[[Request], list[int]]


def list_calls(request: Request) -> list[dict[str, Any]]:
    """Return all tool calls in the request's history."""
    return [call for m in request["messages"] for call in m.get("tool_calls", [])]


def create_template_encoder(directory: Path) -> Encoder:
    """Render the model's template with transformers."""
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    source = (directory / "chat_template.jinja").read_text()
    config = json.loads((directory / "tokenizer_config.json").read_bytes())
    tokens = {k: v["content"] if isinstance(v, dict) else v for k, v in config.items()}

    def encode(request: Request) -> list[int]:
        if directory.name != "deepseek-r1":  # its template takes only strings
            for call in list_calls(request):
                call["function"]["arguments"] = parse_arguments(
                    call["function"]["arguments"]
                )
        (text,), _ = render_jinja_template(
            [request["messages"]],
            tools=request.get("tools"),
            chat_template=source,
            add_generation_prompt=True,
            enable_thinking=request["reasoning_effort"] != "none",
            **tokens,
        )
        return tokenizer.encode(text, add_special_tokens=False).ids

    return encode


def parse_arguments(arguments: str) -> object:
    """Return arguments parsed as JSON, or unchanged if they are invalid."""
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def create_deepseek_encoder(directory: Path) -> Encoder:
    """Return an encoder that uses deepseek-recipe."""
    model, encoding = {
        "deepseek-v4": ("DeepSeek-V4-Pro", deepseek.DeepseekV4Encoding),
        "deepseek-v4.1": ("DeepSeek-V4.1-Flash", deepseek.DeepseekV41Encoding),
    }[directory.name]
    tokenizer = deepseek.Tokenizer.from_file(str(directory / "tokenizer.json"))
    encoder = encoding().with_tokenizer(tokenizer)

    def encode(request: Request) -> list[int]:
        converted = deepseek.ChatCompletionRequest({"model": model, **request})
        return encoder.encode(
            converted.convert(deepseek.ConversionOptions()).conversation
        )

    return encode


def create_mistral_encoder(directory: Path) -> Encoder:
    """Return an encoder that uses mistral-common."""
    native = directory.with_name(directory.name.removesuffix("-tekken") + "-tekken")
    tokenizer = MistralTokenizer.from_file(native / "tekken.json")

    def encode(request: Request) -> list[int]:
        effort = "none" if request.pop("reasoning_effort") == "none" else "high"
        if "v15" in directory.name:
            request["reasoning_effort"] = effort
        converted = ChatCompletionRequest.from_openai(**request)
        return tokenizer.encode_chat_completion(converted).tokens

    return encode


def load_harmony(directory: Path) -> harmony.HarmonyEncoding:
    """Load openai-harmony with the vocabulary in directory, instead of a download."""
    char_to_byte = {char: byte for byte, char in bytes_to_unicode().items()}
    vocabulary = json.loads((directory / "tokenizer.json").read_bytes())["model"][
        "vocab"
    ]
    with tempfile.TemporaryDirectory() as ranks_directory:
        with (Path(ranks_directory) / "o200k_base.tiktoken").open("wb") as out:
            for token, rank in vocabulary.items():
                encoded = base64.b64encode(bytes(char_to_byte[c] for c in token))
                out.write(b"%s %d\n" % (encoded, rank))
        os.environ["TIKTOKEN_ENCODINGS_BASE"] = ranks_directory
        name = harmony.HarmonyEncodingName.HARMONY_GPT_OSS
        return harmony.load_harmony_encoding(name)


def convert_to_harmony(messages: list[dict[str, Any]]) -> list[harmony.Message]:
    """Convert messages as the format's guide describes."""
    create_message, role = harmony.Message.from_role_and_content, harmony.Role
    results = {m.get("tool_call_id"): m["content"] for m in messages}
    turns: list[harmony.Message] = []
    for message in messages:
        text, tool_calls = message["content"], message.get("tool_calls", [])
        if message["role"] == "system":
            content = harmony.DeveloperContent.new().with_instructions(text)
            turns.append(create_message(role.DEVELOPER, content))
        elif message["role"] == "user":
            turns.append(create_message(role.USER, text))
        elif message["role"] == "assistant" and not tool_calls:
            turns = [turn for turn in turns if turn.channel != "analysis"]
            turns.append(create_message(role.ASSISTANT, text).with_channel("final"))
        elif message["role"] == "assistant":
            if reasoning := message.get("reasoning_content"):
                turns.append(
                    create_message(role.ASSISTANT, reasoning).with_channel("analysis")
                )
            if text:
                turns.append(
                    create_message(role.ASSISTANT, text).with_channel("commentary")
                )
        for call in tool_calls:
            name = "functions." + call["function"]["name"]
            call_message = create_message(role.ASSISTANT, call["function"]["arguments"])
            call_message = call_message.with_recipient(name).with_content_type(
                "<|constrain|>json"
            )
            author = harmony.Author.new(role.TOOL, name)
            result_message = harmony.Message.from_author_and_content(
                author, results[call["id"]]
            )
            result_message = result_message.with_recipient("assistant")
            turns += [
                turn.with_channel("commentary")
                for turn in (call_message, result_message)
            ]
    return turns


def create_harmony_encoder(directory: Path, date: str) -> Encoder:
    """Return an encoder that uses openai-harmony."""
    encoding = load_harmony(directory)
    create_message, role = harmony.Message.from_role_and_content, harmony.Role

    def encode(request: Request) -> list[int]:
        effort = request["reasoning_effort"].replace("none", "low").title()
        system = harmony.SystemContent.new().with_conversation_start_date(date)
        system = system.with_reasoning_effort(harmony.ReasoningEffort(effort))
        turns = convert_to_harmony(request["messages"])
        if tools := [tool["function"] for tool in request.get("tools", [])]:
            if turns[0].author.role != role.DEVELOPER:
                turns.insert(
                    0, create_message(role.DEVELOPER, harmony.DeveloperContent.new())
                )
            turns[0].content[0].with_function_tools(
                [harmony.ToolDescription(**{"description": "", **t}) for t in tools]
            )
        return encoding.render_conversation_for_completion(
            harmony.Conversation.from_messages(
                [create_message(role.SYSTEM, system), *turns]
            ),
            role.ASSISTANT,
            harmony.RenderConversationConfig(auto_drop_analysis=False),
        )

    return encode


def create_encoder(directory: Path, date: str) -> Encoder:
    """Return the vendor's encoder for the model in directory."""
    if directory.name.startswith("deepseek-v4"):
        return create_deepseek_encoder(directory)
    if directory.name.startswith("mistral"):
        return create_mistral_encoder(directory)
    if directory.name == "gpt-oss":
        return create_harmony_encoder(directory, date)
    return create_template_encoder(directory)


def main() -> None:
    """Print the prompts of each model."""
    job = json.load(sys.stdin)
    prompts: dict[str, list[dict[str, object]]] = {}
    for model in job["models"]:
        encode, prompts[model] = (
            create_encoder(Path(sys.argv[1], model), job["date"]),
            [],
        )
        for request in job["requests"]:
            try:
                prompts[model].append({"ids": encode(json.loads(json.dumps(request)))})
            except Exception as error:  # noqa: BLE001 - each encoder has its own error type
                prompts[model].append({"error": repr(error)})
    sys.stdout.write(json.dumps(prompts))


if __name__ == "__main__":
    main()
