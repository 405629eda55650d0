"""The vendors' SDKs, set up by nothing but what `keyweir connect` prints."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from conversation import Answer, Reply
from formats.chat import FORMAT
from processes import CLIENT_KEY, Gateway
from upstream import serving

REQUEST = 'model="scripted/model-1", messages=[{"role": "user", "content": "Hello"}]'
ANSWERS = {
    "openai": f"openai.OpenAI().chat.completions.create({REQUEST}).choices[0].message.content",
    "anthropic": f"anthropic.Anthropic().messages.create({REQUEST}, max_tokens=9).content[0].text",
    "ollama": f"ollama.chat({REQUEST}).message.content",
}


@pytest.mark.parametrize("sdk", ANSWERS)
def test_an_sdk_finds_the_gateway(sdk: str, tmp_path: Path) -> None:
    with serving(FORMAT) as upstream, Gateway(tmp_path, upstream.config()) as gateway:
        upstream.script.append(Reply(Answer("Hello to you"), "end", 5, 3))
        settings = gateway.connect(sdk, "scripted/model-1").stdout
        # With another address, the SDK would go to its vendor.
        assert gateway.url in settings
        program = shlex.join([sys.executable, "-c", f"import {sdk}; print({ANSWERS[sdk]})"])
        command = ["/bin/sh", "-ec", f"{settings}\n{program}"]
        env = {"HOME": str(tmp_path), "PROXY_API_KEY": CLIENT_KEY}
        assert subprocess.check_output(command, env=env, text=True, timeout=120) == "Hello to you\n"
