"""Run the jobs from standard input through agent frameworks, and print the outcomes.

A framework runs the tool loop itself, so an outcome has one turn with all calls and
one with the answer.
"""

import asyncio
import json
import sys

import agents
import langchain.agents
import openai
import pydantic
import pydantic_ai
from langchain.agents.structured_output import ProviderStrategy
from langchain_anthropic import ChatAnthropic
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.openai import OpenAIProvider


class Rating(pydantic.BaseModel):
    stars: int


async def run_langchain(job, api, tool):
    settings = {"model": job["model"], "api_key": "any", "max_retries": 0}
    if api == "messages":
        model = ChatAnthropic(base_url=job["url"], **settings)
    elif api == "gemini":
        model = ChatGoogleGenerativeAI(base_url=job["url"], **settings)
    else:
        model = ChatOpenAI(
            base_url=job["url"] + "/v1",
            use_responses_api=api == "responses",
            **settings,
        )
    response_format = ProviderStrategy(Rating) if job["schema"] else None
    agent = langchain.agents.create_agent(
        model, [tool], response_format=response_format
    )
    modes = ["values", "messages"] if job["stream"] else ["values"]
    agent_input = {"messages": [("user", job["prompt"])]}
    for mode, value in agent.stream(agent_input, stream_mode=modes):
        if mode == "values":
            state = value
    return state.get("structured_response") or str(state["messages"][-1].text)


async def run_pydantic_ai(job, api, tool):
    model, provider, path = {
        "chat": (OpenAIChatModel, OpenAIProvider, "/v1"),
        "responses": (OpenAIResponsesModel, OpenAIProvider, "/v1"),
        "messages": (AnthropicModel, AnthropicProvider, ""),
        "gemini": (GoogleModel, GoogleProvider, ""),
    }[api]
    agent = pydantic_ai.Agent(
        model(job["model"], provider=provider(base_url=job["url"] + path, api_key="k")),
        tools=[tool],
        output_type=Rating if job["schema"] else str,
    )

    async def drain_events(_, events):
        async for _ in events:
            pass

    handler = drain_events if job["stream"] else None
    return (await agent.run(job["prompt"], event_stream_handler=handler)).output


async def run_openai_agents(job, api, tool):
    client = openai.AsyncOpenAI(base_url=job["url"] + "/v1", api_key="any")
    model = {
        "chat": agents.OpenAIChatCompletionsModel,
        "responses": agents.OpenAIResponsesModel,
    }[api](job["model"], client)
    agent = agents.Agent(
        name="clerk",
        model=model,
        tools=[agents.function_tool(tool)],
        output_type=Rating if job["schema"] else None,
    )
    if not job["stream"]:
        return (await agents.Runner.run(agent, job["prompt"])).final_output
    result = agents.Runner.run_streamed(agent, job["prompt"])
    async for _ in result.stream_events():
        pass
    return result.final_output


FRAMEWORKS = {
    "langchain": run_langchain,
    "pydantic-ai": run_pydantic_ai,
    "openai-agents": run_openai_agents,
}


async def run_job(job):
    order_ids = []

    def get_order_status(order_id: str) -> str:
        """Look up the status of an order"""
        order_ids.append(order_id)
        return job["result"]

    framework, api = job["client"].split("/")
    answer = await FRAMEWORKS[framework](job, api, get_order_status)
    if isinstance(answer, Rating):
        answer = json.dumps(answer.model_dump())
    calls = [
        ["get_order_status", {"order_id": order_id}] for order_id in sorted(order_ids)
    ]
    return {"turns": [{"calls": calls}, {"text": answer}]}


async def main():
    agents.set_tracing_disabled(True)
    json.dump([await run_job(job) for job in json.load(sys.stdin)], sys.stdout)


asyncio.run(main())
