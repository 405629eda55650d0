"""The real programs under test, each started with only the environment that it is given."""

import os
import re
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

CLIENT_KEY = "kw_madeUpClientKey"

DEBUG_BUILD = Path(__file__).parents[2] / "target/debug/keyweir"
KEYWEIR = Path(os.environ.get("KEYWEIR_BIN", DEBUG_BUILD)).resolve()


class Process:
    """Runs in `folder`, with its output in a log there, until the `with` block ends."""

    def __init__(self, command: Sequence[str | Path], folder: Path, env: Mapping[str, str]) -> None:
        self.log_file = folder / f"{Path(command[0]).name}.log"
        with self.log_file.open("w") as log:
            self.child = subprocess.Popen(
                command,
                cwd=folder,
                env={"HOME": str(folder), **env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.child.kill()
        self.child.wait()
        # pytest shows this if the test failed.
        print(f"{self.log_file.name}:\n{self.log()}")

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def wait_for(self, pattern: str, since: int = 0) -> re.Match[str]:
        """Waits until the log matches, after its first `since` characters."""
        deadline = time.monotonic() + 120
        while not (found := re.search(pattern, self.log()[since:])):
            assert self.child.poll() is None, f"it ended:\n{self.log()}"
            assert time.monotonic() < deadline, f"no {pattern!r} in:\n{self.log()}"
            time.sleep(0.01)
        return found


class Gateway(Process):
    """keyweir with the providers and routes of `config`, and one client, with `CLIENT_KEY`."""

    def __init__(self, folder: Path, config: str, **env: str) -> None:
        self.config_file = folder / "conf/keyweir.toml"
        self.config_file.parent.mkdir()
        self.save(config)
        arguments = ["serve", "--config", str(self.config_file), "--listen", "127.0.0.1:0"]
        super().__init__([KEYWEIR, *arguments, "--admin-listen", "127.0.0.1:0"], folder, env)

    @property
    def url(self) -> str:
        return self.wait_for(r"keyweir listening on (http://\S+)\s")[1]

    @property
    def admin_url(self) -> str:
        return self.wait_for(r"dashboard  (http://\S+)\s")[1]

    def connect(self, client: str, model: str) -> subprocess.CompletedProcess[str]:
        """Runs `keyweir connect` for this gateway."""
        flags = ["--config", str(self.config_file), "--listen", self.url, "--model", model]
        command = [str(KEYWEIR), "connect", client, *flags]
        printed = subprocess.run(command, env={}, capture_output=True, text=True, check=True)
        assert CLIENT_KEY not in printed.stdout + printed.stderr
        return printed

    def save(self, config: str) -> None:
        draft = self.config_file.with_suffix(".draft")
        draft.write_text(f'{config}\n[clients.tests]\nkey = "{CLIENT_KEY}"\n')
        draft.replace(self.config_file)

    def reload(self, config: str) -> None:
        since = len(self.log())
        self.save(config)
        self.wait_for("config reloaded", since)


def check(folder: Path, *arguments: str, **env: str) -> tuple[int, str]:
    """Runs `keyweir check`, and returns its exit status and all that it said."""
    with Process([KEYWEIR, "check", *arguments], folder, env) as process:
        return process.child.wait(120), process.log()
