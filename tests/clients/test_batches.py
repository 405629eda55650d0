"""The Batch API through OpenAI's SDK, which checks each reply against its own types."""

import json
import time
from pathlib import Path

import openai
import pytest
from openai.types import Batch
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from conversation import Answer, Json, Prompt, Question, Reply
from formats import FORMATS
from processes import CLIENT_KEY, Gateway
from upstream import Refusal, Step, Upstream, serving

CHAT = "/v1/chat/completions"
MODEL = "scripted/model-1"


def sdk(gateway: Gateway) -> openai.OpenAI:
    url = f"{gateway.url}/v1"
    return openai.OpenAI(base_url=url, api_key=CLIENT_KEY, _strict_response_validation=True)


def echo(prompt: Prompt) -> Step:
    [question] = prompt.turns
    assert isinstance(question, Question)
    if question.text == "refuse":
        return Refusal("not this one")
    return Reply(Answer(question.text), "end", input_tokens=11, output_tokens=7)


def run(
    client: openai.OpenAI, endpoint: Json, bodies: list[tuple[str, Json]], **more: Json
) -> Batch:
    lines = (
        json.dumps({"custom_id": name, "method": "POST", "url": endpoint, "body": body})
        for name, body in bodies
    )
    file = client.files.create(file=("in.jsonl", "\n".join(lines).encode()), purpose="batch")
    batch = client.batches.create(
        input_file_id=file.id, endpoint=endpoint, completion_window="24h", **more
    )
    deadline = time.monotonic() + 60
    while batch.status == "in_progress" and time.monotonic() < deadline:
        time.sleep(0.02)
        batch = client.batches.retrieve(batch.id)
    return batch


def responses(client: openai.OpenAI, file_id: str | None) -> Json:
    assert file_id
    results = map(json.loads, client.files.content(file_id).iter_lines())
    return {result["custom_id"]: result["response"] for result in results}


def test_chat_and_responses_lines_reach_any_provider(tmp_path: Path, upstream: Upstream) -> None:
    upstream.script.extend([echo] * 4)
    with Gateway(tmp_path, upstream.config()) as gateway:
        client = sdk(gateway)
        bodies = [
            (text, {"model": MODEL, "messages": [{"role": "user", "content": text}]})
            for text in ("one", "two", "refuse")
        ]
        lifetime = {"anchor": "created_at", "seconds": 3600}
        batch = run(
            client, CHAT, bodies, metadata={"job": "nightly"}, output_expires_after=lifetime
        )
        assert (batch.status, batch.metadata) == ("completed", {"job": "nightly"})
        assert batch.request_counts.to_dict() == {"total": 3, "completed": 2, "failed": 1}
        assert batch.usage.total_tokens == 2 * 18
        answers = {
            name: ChatCompletion.model_validate(response["body"]).choices[0].message.content
            for name, response in responses(client, batch.output_file_id).items()
        }
        assert answers == {"one": "one", "two": "two"}
        assert responses(client, batch.error_file_id)["refuse"]["status_code"] == 400
        output = client.files.retrieve(batch.output_file_id)
        assert (output.purpose, output.expires_at) == ("batch_output", output.created_at + 3600)

        asked = {"model": MODEL, "input": [{"role": "user", "content": "three"}], "store": False}
        batch = run(client, "/v1/responses", [("a", asked)])
        body = responses(client, batch.output_file_id)["a"]["body"]
        assert Response.model_validate(body).output_text == "three"


def test_lists_errors_and_deletion(tmp_path: Path) -> None:
    with serving(FORMATS[0]) as upstream, Gateway(tmp_path, upstream.config()) as gateway:
        client = sdk(gateway)
        failed = [run(client, CHAT, [("same", {"model": MODEL})] * 2) for _ in range(3)]
        [error] = failed[0].errors.data
        assert (failed[0].status, error.code, error.line) == ("failed", "duplicate_custom_id", 2)
        assert list(client.batches.list(limit=2)) == failed[::-1]
        with pytest.raises(openai.BadRequestError, match="has ended"):
            client.batches.cancel(failed[0].id)

        with pytest.raises(openai.BadRequestError, match="`purpose` must be `batch`"):
            client.files.create(file=b"x" * 5_000_000, purpose="fine-tune")
        lifetime: Json = {"anchor": "created_at", "seconds": 7200}
        file = client.files.create(file=("é.jsonl", b"x"), purpose="batch", expires_after=lifetime)
        assert (file.filename, file.expires_at) == ("é.jsonl", file.created_at + 7200)
        assert client.files.wait_for_processing(file.id) == file
        deleted = [client.files.delete(file.id).deleted for file in client.files.list(limit=3)]
        assert deleted == [True] * 4
        with pytest.raises(openai.NotFoundError):
            client.files.content(file.id)
