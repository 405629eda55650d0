"""Each vendor's SDK, through the real binary, to a scripted provider of each format."""

import ssl
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import pytest
import trustme

from conversation import Answer, Call, Client, Format, Prompt, Question, Reply, Result, Tool, Turn
from formats import FORMATS
from processes import CLIENT_KEY, Gateway
from upstream import PROVIDER_KEY, Cut, Refusal, Upstream, serving

QUESTION = 'Is it "warm" in Zürich and 東京?\nAnswer in °C. 🌦'
WEATHER = Tool(
    "get_weather",
    "The weather in a city",
    {
        "type": "object",
        "properties": {"city": {"type": "string"}, "days": {"type": "integer", "enum": [1, 2]}},
        "required": ["city"],
    },
)
CALLS = [
    Call("call_1", "get_weather", {"city": "Zürich", "days": 2}),
    Call("call_2", "get_weather", {"city": 'the "real" 東京\\🗼'}),
]
FINAL = Reply(Answer('Zürich has 21 °C,\n\tand 東京 is "hot" \\o/ 🌞'), "end", 140, 17)

every_client = pytest.mark.parametrize("client", FORMATS, ids=attrgetter("name"))
both_modes = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


@pytest.fixture
def gateway(tmp_path: Path, upstream: Upstream) -> Iterator[Gateway]:
    with Gateway(tmp_path, upstream.config()) as gateway:
        yield gateway


def settings(stream: bool) -> Prompt:
    return Prompt("scripted/model-1", stream, 300, "Be brief.\nUse «metric» units.", [WEATHER])


def connect(client: Format, gateway: Gateway, stream: bool) -> Client:
    return client.client(gateway.url, CLIENT_KEY, settings(stream))


def run_tool_loop(
    client: Format, gateway: Gateway, upstream: Upstream, stream: bool, first: Answer
) -> None:
    """The model calls tools and then answers. Each side must get just what the other sent."""
    calling = Reply(first, "tool", 90, 31)
    upstream.script += [calling, FINAL]
    sdk = connect(client, gateway, stream)

    reply = sdk.ask(QUESTION)
    assert reply == calling
    results = [Result(call, f'{{"°C": {21 + n}}}\n') for n, call in enumerate(reply.answer.calls)]
    assert sdk.give(results) == FINAL

    turns: list[Turn] = [Question(QUESTION), first, *results]
    sent = replace(settings(stream), model="model-1")
    assert upstream.prompts == [replace(sent, turns=turns[:1]), replace(sent, turns=turns)]
    assert PROVIDER_KEY not in gateway.log()
    assert CLIENT_KEY not in gateway.log()


@both_modes
@every_client
@pytest.mark.parametrize(
    "first",
    [Answer("", CALLS[:1]), Answer("I will look up both.", CALLS)],
    ids=["bare_call", "text_and_parallel_calls"],
)
def test_tool_loop(
    client: Format, gateway: Gateway, upstream: Upstream, stream: bool, first: Answer
) -> None:
    run_tool_loop(client, gateway, upstream, stream, first)


@both_modes
@every_client
def test_an_invalid_request_raises_with_the_providers_words(
    client: Format, gateway: Gateway, upstream: Upstream, stream: bool
) -> None:
    upstream.script.append(Refusal("the weather is not a city"))
    with pytest.raises(client.client.Error, match=r"(?s)(?=.*400).*the weather is not a city"):
        connect(client, gateway, stream).ask(QUESTION)


@every_client
def test_a_cut_stream_raises(client: Format, gateway: Gateway, upstream: Upstream) -> None:
    upstream.script.append(Cut(FINAL))
    with pytest.raises(client.client.Error):
        connect(client, gateway, stream=True).ask(QUESTION)
    assert len(upstream.prompts) == 1


def certified(authority: trustme.CA, name: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    return context


def trusting(authority: trustme.CA, folder: Path, upstream: Upstream) -> Gateway:
    authority.cert_pem.write_to_path(folder / "ca.pem")
    return Gateway(folder, upstream.config(), SSL_CERT_FILE=str(folder / "ca.pem"))


@every_client
def test_tool_loop_by_host_name_over_tls(client: Format, wire: Format, tmp_path: Path) -> None:
    authority = trustme.CA()
    with (
        serving(wire, certified(authority, "localhost")) as upstream,
        trusting(authority, tmp_path, upstream) as gateway,
    ):
        run_tool_loop(client, gateway, upstream, stream=True, first=Answer("", CALLS))


@pytest.mark.parametrize(
    ("trusted", "name"),
    [(False, "localhost"), (True, "other.invalid")],
    ids=["unknown_authority", "wrong_name"],
)
def test_a_bad_certificate_is_refused(trusted: bool, name: str, tmp_path: Path) -> None:
    authority, wire = trustme.CA(), FORMATS[0]
    with (
        serving(wire, certified(authority if trusted else trustme.CA(), name)) as upstream,
        trusting(authority, tmp_path, upstream) as gateway,
    ):
        upstream.script.append(FINAL)
        with pytest.raises(wire.client.Error, match=r"(?i)502.*(certificate|TLS)"):
            connect(wire, gateway, stream=False).ask(QUESTION)
        assert upstream.prompts == []
