"""SDKs that leave a conversation's history to the server, with providers that keep none."""

import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from agents import COMMANDS, NODE
from conversation import Answer, Call, Question, Reply, Result
from formats import FORMATS
from processes import CLIENT_KEY, KEYWEIR, Gateway, Process
from upstream import serving

pytestmark = pytest.mark.skipif(not COMMANDS, reason="run by `scripts/test agents`")

WIRES = {wire.name: wire for wire in FORMATS}
SIGNATURE = "c2VhbGVkIGJ5IHRoZSBwcm92aWRlcg=="
GREETING = Answer("Hello to you.")
WEATHER = {"Oslo": "2 degrees", "Lima": "24 degrees"}
VERDICT = "It is warmer in Lima."
CASES = [
    ("ai", "chat", "whole"),
    ("ai", "anthropic", "stream"),
    ("ai", "gemini", "whole"),
    ("agents", "chat", "stream"),
    ("agents", "anthropic", "whole"),
    ("agents", "gemini", "stream"),
]


def asking_after(city: str) -> Answer:
    call = Call(f"call_{city}", "weather", {"city": city})
    return Answer(f"I will look up {city}.", [call], f"{city} is next.", SIGNATURE)


def start_application(folder: Path, url: str, *arguments: str) -> subprocess.Popen[str]:
    script = shutil.copy(Path(__file__).with_name("applications.mjs"), folder)
    (folder / "node_modules").symlink_to(Path(COMMANDS).parent)
    env = {"HOME": str(folder), "OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": CLIENT_KEY}
    command = ["timeout", "90", NODE, script, *arguments]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True)


@pytest.mark.parametrize(("sdk", "name", "mode"), CASES)
def test_a_tool_loop_with_a_restart_between_turns(
    sdk: str, name: str, mode: str, tmp_path: Path
) -> None:
    wire = WIRES[name]
    with serving(wire) as upstream, Gateway(tmp_path, upstream.config()) as gateway:
        if sdk == "agents":
            upstream.script.append(Reply(GREETING, "end", 9, 9))
        upstream.script += [Reply(asking_after(city), "tool", 9, 9) for city in WEATHER]
        upstream.script.append(Reply(Answer(VERDICT), "end", 9, 9))
        url = gateway.url
        restart: list[str | Path] = [KEYWEIR, "serve", "--config", gateway.config_file]
        restart += ["--listen", url, "--admin-listen", "127.0.0.1:0"]
        with ExitStack() as stack:
            application = stack.enter_context(start_application(tmp_path, url, sdk, mode))
            stack.callback(application.terminate)
            assert application.stdin
            assert application.stdout
            running: Process = gateway
            for turn, (city, weather) in enumerate(WEATHER.items()):
                assert application.stdout.readline().strip() == city
                # The AI SDK runs a tool while its stream is still open.
                replies = 2 if (sdk, turn) == ("agents", 0) else 1
                running.wait_for(rf"(?s)(status=200.*){{{replies}}}")
                running.child.kill()
                running.child.wait()
                running = stack.enter_context(Process(restart, tmp_path, {}))
                running.wait_for("keyweir listening on")
                print(weather, file=application.stdin, flush=True)
            assert application.stdout.read().strip() == VERDICT

    *earlier, question, oslo, cold, lima, warm = upstream.prompts[-1].turns
    assert earlier == ([Question("Hello."), GREETING] if sdk == "agents" else [])
    assert question == Question("Is it warmer in Oslo or in Lima?")
    for answer, result, (city, weather) in zip(
        [oslo, lima], [cold, warm], WEATHER.items(), strict=True
    ):
        given = asking_after(city)
        assert isinstance(answer, Answer)
        assert isinstance(result, Result)
        assert (answer.text, answer.calls) == (given.text, given.calls)
        assert answer.signature == (SIGNATURE if wire.provider.signatures else "")
        assert result.call == given.calls[0]
        assert weather in result.text
