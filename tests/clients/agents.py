"""Real coding agents, set up by nothing but what `keyweir connect` prints."""

import os
import re
import shutil
import signal
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from conversation import Call, Json, Prompt
from processes import CLIENT_KEY, Gateway

COMMANDS = os.environ.get("KEYWEIR_TEST_AGENTS", "")
NODE = Path(shutil.which("node") or "/usr/bin/node")

TASK = "Multiply six by seven in the shell."
# Its output is in no prompt, so it can only come from a shell.
SCRIPT = 'echo "product=$((6 * 7))"'
OUTPUT = "product=42"


@dataclass
class Agent:
    name: str
    """As `keyweir connect` knows it, which is also its command."""
    arguments: str
    tool: str
    tool_arguments: Json
    model: str = "scripted/model-1"

    def call(self, prompt: Prompt) -> Call:
        """A call of its shell tool, by the name that the provider was told."""
        [name] = [
            tool.name for tool in prompt.tools if re.search(rf"(^|\.|__){self.tool}$", tool.name)
        ]
        return Call("call_1", name, self.tool_arguments)

    def run(self, gateway: Gateway, home: Path) -> subprocess.CompletedProcess[str]:
        """Gives it `TASK` in an empty home, as a user would from a shell."""
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "use `scripts/test agents`"
        assert Path(COMMANDS, self.name).exists()
        (home / "project").mkdir(parents=True)
        (home / "tmp").mkdir()
        code = f"{self.connect(gateway, home)}\n{self.name} {self.arguments}"
        env = {
            "HOME": str(home),
            "TMPDIR": str(home / "tmp"),
            "PATH": f"{COMMANDS}:{NODE.parent}:/usr/bin:/bin",
            "PROXY_API_KEY": CLIENT_KEY,
            # It would wait for a catalog that it can't reach from here.
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
        }
        return run_shell(code, home / "project", env)

    def connect(self, gateway: Gateway, home: Path) -> str:
        """The shell code that is printed. Settings that a note asks for are saved."""
        printed = gateway.connect(self.name, self.model)
        for path, settings in re.findall(r"in ~/(\S+): (.+)", printed.stderr):
            (home / path).parent.mkdir()
            (home / path).write_text(settings)
        return printed.stdout


def run_shell(code: str, folder: Path, env: dict[str, str]) -> subprocess.CompletedProcess[str]:
    """Runs with `TASK` as its input, for a limited time."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        ["/bin/sh", "-ec", code],
        cwd=folder,
        env=env,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            stdout, stderr = shell.communicate(TASK, timeout=90)
        except subprocess.TimeoutExpired:
            os.killpg(shell.pid, signal.SIGKILL)
            stdout, stderr = shell.communicate()
    # pytest shows this if the test failed.
    print(f"$ {code}\n{stdout}\n{stderr}")
    return subprocess.CompletedProcess(code, shell.returncode, stdout, stderr)


CLAUDE = Agent("claude", "--print --allowedTools=Bash", "Bash", {"command": SCRIPT})
CODEX = Agent(
    "codex",
    "exec --skip-git-repo-check --sandbox=workspace-write",
    "exec_command",
    {"cmd": SCRIPT},
)
GEMINI = Agent(
    "gemini", "--skip-trust --approval-mode=yolo", "run_shell_command", {"command": SCRIPT}
)
# Without a title it would ask the model for one.
OPENCODE = Agent(
    "opencode", "run --pure --title=Test", "bash", {"command": SCRIPT, "description": "Multiply"}
)
