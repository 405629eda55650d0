"""OpenAI's SDK uploads recordings and images."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from email import message_from_bytes
from email.policy import HTTP
from pathlib import Path

import openai
import pytest

from loopback import Response, Seen, Server, error, listening, posts
from processes import CLIENT_KEY, Gateway


@contextmanager
def failing_over(folder: Path, answer: Response) -> Iterator[tuple[openai.OpenAI, Server]]:
    """A client of the route `main`, whose first target is down and whose second gives `answer`."""
    with listening(lambda _: error(503, "busy")) as down, listening(lambda _: answer) as up:
        config = f"""
            providers.down = {{ base_url = "{down.url}", keys = ["made-up"] }}
            providers.up = {{ base_url = "{up.url}", keys = ["made-up"] }}
            routes.main = ["down/first", "up/second"]
        """
        with Gateway(folder, config) as gateway:
            yield openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=CLIENT_KEY, max_retries=0), up
        assert posts(down)


def parts(seen: Seen) -> list[tuple[object, bytes]]:
    """A form's names and values, as another parser than the gateway's reads them."""
    boundary = seen.headers["content-type"].split("boundary=")[1].encode()
    found: list[tuple[object, bytes]] = []
    for part in (b"\r\n" + seen.body).split(b"\r\n--" + boundary)[1:-1]:
        head, value = part.removeprefix(b"\r\n").split(b"\r\n\r\n", 1)
        headers = message_from_bytes(head, policy=HTTP)
        found.append((headers.get_param("name", header="content-disposition"), value))
    return found


@pytest.mark.parametrize("size", [20_000_000, 25 << 20])
def test_a_large_recording_is_transcribed_across_a_failover(size: int, tmp_path: Path) -> None:
    sound = random.Random(1).randbytes(size)
    with failing_over(tmp_path, (200, {"text": "Grüß dich"})) as (sdk, provider):
        reply = sdk.audio.transcriptions.create(model="main", file=("ü.mp3", sound), language="de")
    assert reply.text == "Grüß dich"
    [sent] = posts(provider)
    received = dict(parts(sent))
    is_whole = received.pop("file") == sound
    assert is_whole
    assert received == {"model": b"second", "language": b"de"}


def test_a_transcript_is_streamed(tmp_path: Path) -> None:
    with failing_over(tmp_path, (200, {"text": "Hello"})) as (sdk, _):
        stream = sdk.audio.transcriptions.create(model="main", file=b"sound", stream=True)
        assert [event.type for event in stream] == ["transcript.text.delta", "transcript.text.done"]


def test_a_translation(tmp_path: Path) -> None:
    with failing_over(tmp_path, (200, {"text": "Hello"})) as (sdk, provider):
        reply = sdk.audio.translations.create(model="main", file=b"sound", response_format="json")
    assert reply.text == "Hello"
    assert posts(provider)[0].target == "/v1/audio/translations"


def test_an_edit_of_several_images(tmp_path: Path) -> None:
    images = [("a.png", b"\x89PNG\r\n1"), ("b.png", b"\x89PNG\r\n2")]
    answer: Response = (200, {"created": 1, "data": [{"b64_json": "AA=="}]})
    with failing_over(tmp_path, answer) as (sdk, provider):
        reply = sdk.images.edit(model="main", image=images, prompt="Join them")
    assert [image.b64_json for image in reply.data or []] == ["AA=="]
    sent = [value for name, value in parts(posts(provider)[0]) if name == "image[]"]
    assert sent == [data for _, data in images]
