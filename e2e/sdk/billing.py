"""Print, for each API, the token count of a paid response and the status code for insufficient funds."""

import sys

import anthropic
import openai
from google import genai

url, funded_key, underfunded_key = sys.argv[1:]
history = [{"role": "user", "content": "Hi"}]


def send_chat(key):
    client = openai.OpenAI(base_url=url + "/v1", api_key=key)
    with client.chat.completions.stream(
        model="tiny", messages=history, max_tokens=9
    ) as stream:
        stream.until_done()
        return stream.current_completion_snapshot.usage.total_tokens


def send_responses(key):
    client = openai.OpenAI(base_url=url + "/v1", api_key=key)
    return client.responses.create(
        model="tiny", input="Hi", max_output_tokens=16
    ).usage.total_tokens


def send_messages(key):
    client = anthropic.Anthropic(base_url=url, api_key=key)
    with client.messages.stream(model="tiny", messages=history, max_tokens=9) as stream:
        usage = stream.get_final_message().usage
    return usage.input_tokens + usage.cache_read_input_tokens + usage.output_tokens


def send_gemini(key):
    client = genai.Client(api_key=key, http_options={"base_url": url})
    if not list(client.models.list()):
        sys.exit("the model list is empty")
    reply = client.models.generate_content(
        model="tiny", contents="Hi", config={"max_output_tokens": 9}
    )
    return reply.usage_metadata.total_token_count


for send_request in (send_chat, send_responses, send_messages, send_gemini):
    print(send_request(funded_key))
    try:
        send_request(underfunded_key)
    except (openai.APIStatusError, anthropic.APIStatusError) as error:
        print(error.status_code)
    except genai.errors.APIError as error:
        print(error.code)
