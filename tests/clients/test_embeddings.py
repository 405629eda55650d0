"""Each vendor's SDK embeds through each provider's API."""

import json
import struct
from collections.abc import Callable, Iterator, Sequence

import ollama
import openai
import pytest
from google import genai
from google.genai import types

from conversation import Json
from loopback import Response, Seen, error, listening
from processes import CLIENT_KEY, Gateway

Vectors = list[Sequence[float]]

# Each target, with the most inputs that its API takes in one call.
TARGETS = {
    "openai/text-embedding-3-small": 2048,
    "google/gemini-embedding-001": 100,
    "local/nomic-embed-text": 10_000,
    "vertex/text-embedding-005": 250,
    "vertex/gemini-embedding-2": 1,
    "bedrock/amazon.titan-embed-text-v2:0": 1,
    "bedrock/cohere.embed-v4:0": 96,
}


def vector(text: str, dimensions: int | None) -> list[float]:
    """Differs for each text, and is exact as 32-bit floats."""
    numbers = [int(text.removeprefix('"ü" ')) / 7, -0.1, 1e-30, 0.3][:dimensions]
    return [struct.unpack("f", struct.pack("f", number))[0] for number in numbers]


def of_content(request: Json, settings: Json) -> Json:
    [part] = request["content"]["parts"]
    return {"values": vector(part["text"], settings.get("outputDimensionality"))}


def embeddings(path: str, body: Json) -> tuple[int, Json]:
    """How many inputs a call has, and the reply to it."""
    if path.endswith(":batchEmbedContents"):
        values = [of_content(it, it) for it in body["requests"]]
        return len(values), {"embeddings": values}
    if path.endswith(":embedContent"):
        return 1, {"embedding": of_content(body, body["embedContentConfig"])}
    if path.endswith(":predict"):
        dimensions = body["parameters"].get("outputDimensionality")
        vectors = [vector(it["content"], dimensions) for it in body["instances"]]
        return len(vectors), {"predictions": [{"embeddings": {"values": it}} for it in vectors]}
    if "titan" in path:
        return 1, {"embedding": vector(body["inputText"], body.get("dimensions"))}
    if "cohere" in path:
        vectors = [vector(it, body.get("output_dimension")) for it in body["texts"]]
        return len(vectors), {"embeddings": vectors}
    if path == "/api/embeddings":
        return 1, {"embedding": vector(body["prompt"], None)}
    vectors = [vector(it, body.get("dimensions")) for it in body["input"]]
    if path == "/api/embed":
        return len(vectors), {"embeddings": vectors}
    assert path == "/v1/embeddings"
    return len(vectors), {"data": [{"index": i, "embedding": it} for i, it in enumerate(vectors)]}


def answer(seen: Seen) -> Response:
    if seen.method != "POST":
        return error(404, "not found")
    count, reply = embeddings(seen.target, json.loads(seen.body))
    named = seen.target.replace("%3A", ":") + seen.body.decode()
    [most] = [most for target, most in TARGETS.items() if target.split("/")[1] in named]
    # The error gives no reason, so the gateway must know each limit beforehand.
    return (200, reply) if count <= most else error(400, "no")


@pytest.fixture(scope="module")
def url(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    with listening(answer) as server:
        place = f'base_url = "{server.url}", keys = ["made-up"]'
        config = f"""[providers]
            openai = {{ {place} }}
            google = {{ {place}, format = "gemini" }}
            local = {{ {place}, format = "ollama" }}
            vertex = {{ {place}, project = "acme" }}
            bedrock = {{ {place} }}
        """
        with Gateway(tmp_path_factory.mktemp("embeddings"), config) as gateway:
            yield gateway.url


def by_openai(url: str, model: str, texts: list[str], dimensions: int) -> Vectors:
    sdk = openai.OpenAI(base_url=f"{url}/v1", api_key=CLIENT_KEY, max_retries=0)
    reply = sdk.embeddings.create(model=model, input=texts, dimensions=dimensions)
    assert [item.index for item in reply.data] == list(range(len(texts)))
    return [item.embedding for item in reply.data]


def by_gemini(url: str, model: str, texts: list[str], dimensions: int) -> Vectors:
    options = types.HttpOptions(base_url=url)
    contents: Json = [types.Content(parts=[types.Part(text=text)]) for text in texts]
    config = types.EmbedContentConfig(output_dimensionality=dimensions)
    with genai.Client(api_key=CLIENT_KEY, vertexai=False, http_options=options) as sdk:
        reply = sdk.models.embed_content(model=model, contents=contents, config=config)
    return [item.values or [] for item in reply.embeddings or []]


def ollama_sdk(url: str) -> ollama.Client:
    return ollama.Client(url, headers={"authorization": f"Bearer {CLIENT_KEY}"})


def by_ollama(url: str, model: str, texts: list[str], dimensions: int) -> Vectors:
    return list(ollama_sdk(url).embed(model, texts, dimensions=dimensions).embeddings)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("embed", [by_openai, by_gemini, by_ollama])
def test_a_long_list_keeps_its_order_and_its_numbers(
    embed: Callable[[str, str, list[str], int], Vectors], target: str, url: str
) -> None:
    texts = [f'"ü" {number}' for number in range(min(TARGETS[target], 2048) + 2)]
    assert embed(url, target, texts, 3) == [vector(text, 3) for text in texts]


@pytest.mark.parametrize("target", TARGETS)
def test_ollamas_older_route(target: str, url: str) -> None:
    assert ollama_sdk(url).embeddings(target, "5").embedding == vector("5", None)
