"""A real model behind keyweir: llama.cpp's server with SmolLM2, asked by vendors' SDKs."""

import math
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import anthropic
import ollama
import openai
import pytest
from anthropic.lib.streaming import MessageStreamManager

from conversation import Prompt, Result, Tool
from formats.anthropic import AnthropicClient
from formats.responses import ResponsesClient
from processes import CLIENT_KEY, Gateway, Process

SERVER = shutil.which(os.environ.get("LLAMA_SERVER", "llama-server"))
MODEL = os.environ.get("KEYWEIR_TEST_MODEL")
KEY = "made-up-llama-key"

WEATHER = Tool(
    "get_weather",
    "Get the weather in a city",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)


@pytest.fixture
def llama(tmp_path: Path, request: pytest.FixtureRequest) -> Iterator[str]:
    """The server's address, once its model is loaded. A test may give it further options."""
    if not (SERVER and MODEL):
        pytest.skip("needs LLAMA_SERVER and KEYWEIR_TEST_MODEL, which scripts/test provides")
    options = f"--host 127.0.0.1 --port 0 --api-key {KEY} -c 2048 -np 1 -t 1 --temp 0"
    options += " " + getattr(request, "param", "")
    with Process([SERVER, "--model", MODEL, *options.split()], tmp_path, {}) as server:
        yield server.wait_for(r"server is listening on (http://\S+)\s")[1]


def config(llama: str, route: str, wire: str = "chat") -> str:
    return f"""
        [providers.local]
        format = "{wire}"
        base_url = "{llama}/v1"
        keys = [
          {{ name = "wrong", secret = "not-the-key" }},
          {{ name = "right", secret = "{KEY}", priority = 2 }},
        ]

        [routes]
        {route} = ["local/smol"]
    """


def ask(sdk: anthropic.Anthropic, model: str, question: str) -> MessageStreamManager[None]:
    return sdk.messages.stream(
        model=model, max_tokens=40, messages=[{"role": "user", "content": question}]
    )


def test_a_real_answer_and_tool_call_past_a_bad_key_and_a_reload(
    llama: str, tmp_path: Path
) -> None:
    with Gateway(tmp_path, config(llama, "before")) as gateway:
        agent = AnthropicClient(gateway.url, CLIENT_KEY, Prompt("after", True, 80, tools=[WEATHER]))

        # The wrong key is tried first, unseen by the client. The stream outlives its route.
        with ask(agent.sdk, "before", "Tell me a long story about Paris.") as stream:
            assert stream.response.headers["x-keyweir-key"] == "right"
            assert stream.response.headers["x-keyweir-attempts"] == "2"
            words = [next(stream.text_stream)]
            gateway.reload(config(llama, "after"))
            words += stream.text_stream
            story = stream.get_final_message()
        assert len(words) > 20
        assert (story.stop_reason, story.usage.output_tokens) == ("max_tokens", 40)

        # The new route serves, and the wrong key still rests.
        with ask(agent.sdk, "after", "What is the capital of France?") as stream:
            assert stream.response.headers["x-keyweir-attempts"] == "1"
            assert "Paris" in stream.get_final_text()

        reply = agent.ask("What is the weather in Paris?")
        [call] = reply.answer.calls
        assert (reply.stop, call.name, call.arguments) == ("tool", "get_weather", {"city": "Paris"})
        reply = agent.give([Result(call, "sunny")])
        assert reply.stop == "end"
        assert "sun" in reply.answer.text


def test_openais_stream_helper_reads_a_responses_stream_without_indexes(
    llama: str, tmp_path: Path
) -> None:
    with Gateway(tmp_path, config(llama, "smol", "responses")) as gateway:
        agent = ResponsesClient(gateway.url, CLIENT_KEY, Prompt("smol", True, 80, tools=[WEATHER]))
        [call] = agent.ask("What is the weather in Paris?").answer.calls
        assert (call.name, call.arguments) == ("get_weather", {"city": "Paris"})
        assert "sun" in agent.give([Result(call, "sunny")]).answer.text


@pytest.mark.parametrize("llama", ["--embeddings --pooling mean"], indirect=True)
def test_ollamas_sdk_gets_the_servers_own_vectors_from_a_split_list(
    llama: str, tmp_path: Path
) -> None:
    texts = ["The river rises.", "Paris is in France.", "Seven"]
    direct = openai.OpenAI(base_url=f"{llama}/v1", api_key=KEY)
    own = direct.embeddings.create(model="smol", input=texts, encoding_format="float").data
    two_a_call = "[providers.local.quirks.rules.embeddings]\nmax_inputs = 2"
    with Gateway(tmp_path, config(llama, "smol") + two_a_call) as gateway:
        sdk = ollama.Client(gateway.url, headers={"authorization": f"Bearer {CLIENT_KEY}"})
        vectors = sdk.embed("smol", texts).embeddings
        # The server ignores `dimensions`.
        [short] = sdk.embed("smol", texts[0], dimensions=64).embeddings
    for vector, expected in zip(vectors, own, strict=True):
        assert vector == pytest.approx(expected.embedding, abs=1e-3)
    start = own[0].embedding[:64]
    assert short == pytest.approx([number / math.hypot(*start) for number in start], abs=1e-2)
