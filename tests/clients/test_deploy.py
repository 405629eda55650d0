"""On a server: TLS and HTTP/2, nginx in front, systemd's notices, and the files in conf/."""

import os
import re
import signal
import socket
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest
import trustme

from loopback import eventually, listening
from processes import CLIENT_KEY, KEYWEIR, Gateway, Process, check
from test_connections import free_port, running_nginx
from test_oauth import Authority
from trickle import Stream, Trickle, trickling

CONF = Path(__file__).parents[2] / "conf"
AUTHORITY = trustme.CA()
TLS = 'tls = { cert = "cert.pem", key = "key.pem" }'


@pytest.fixture
def provider() -> Iterator[Trickle]:
    with trickling() as server:
        yield server


def issue(folder: Path, expires: datetime | None = None) -> bytes:
    """Saves a new certificate and its key, and returns the certificate's DER."""
    begins = datetime(2020, 1, 1, tzinfo=UTC)
    leaf = AUTHORITY.issue_cert("127.0.0.1", "::1", not_before=begins, not_after=expires)
    AUTHORITY.cert_pem.write_to_path(folder / "ca.pem")
    leaf.private_key_pem.write_to_path(folder / "key.pem")
    leaf.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    return ssl.PEM_cert_to_DER_cert((folder / "cert.pem").read_text())


def shown(url: str) -> bytes | None:
    """The certificate that a new connection gets."""
    context = ssl.create_default_context()
    AUTHORITY.configure_trust(context)
    with (
        socket.create_connection(("127.0.0.1", int(url.rsplit(":", 1)[1])), 60) as plain,
        context.wrap_socket(plain, server_hostname="127.0.0.1") as secure,
    ):
        return secure.getpeercert(binary_form=True)


def write_config(folder: Path, provider: Trickle, server: str) -> None:
    (folder / "keyweir.toml").write_text(f"""
        clients.tests.key = "{CLIENT_KEY}"
        [server]
        admin_listen = "127.0.0.1:0"
        data_dir = "data"
        {server}
        {provider.config}
    """)


class Serving(Process):
    """keyweir with the keyweir.toml of `folder`, and a log of its own."""

    def __init__(self, folder: Path, *flags: str, **env: str) -> None:
        own = folder / f"process-{len(list(folder.glob('process-*')))}"
        own.mkdir()
        super().__init__([KEYWEIR, "serve", "-c", folder / "keyweir.toml", *flags], own, env)

    @property
    def urls(self) -> list[str]:
        self.wait_for("dashboard")
        return re.findall(r"listening on (\S+)", self.log())


def need_ipv6() -> None:
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")


@pytest.mark.parametrize("version", ["2", "1.1"])
def test_tls_streams_on_each_address_outlast_an_upgrade(
    provider: Trickle, tmp_path: Path, version: str
) -> None:
    need_ipv6()
    issue(tmp_path)
    write_config(tmp_path, provider, f'listen = ["127.0.0.1:0", "[::1]:0"]\n{TLS}')
    flags = (f"--http{version}", "--cacert", str(tmp_path / "ca.pem"))
    with (
        Serving(tmp_path) as old,
        Stream(tmp_path, old.urls[0], *flags) as four,
        Stream(tmp_path, old.urls[1], *flags) as six,
    ):
        assert [url.rsplit(":", 1)[0] for url in old.urls] == ["https://127.0.0.1", "https://[::1]"]
        four.wait_for("first half")
        six.wait_for("first half")
        with Serving(tmp_path, "--upgrade") as new:
            assert new.urls == old.urls
            provider.go.set()
            for reply in (four.finish(), six.finish()):
                assert f"HTTP/{version} 200" in reply
                assert "second half" in reply
            assert old.child.wait(120) == 0
            with Stream(tmp_path, new.urls[1], *flags) as later:
                assert "[DONE]" in later.finish()


def test_an_upgrade_can_change_addresses_and_turn_tls_on(provider: Trickle, tmp_path: Path) -> None:
    certificate = issue(tmp_path)
    write_config(tmp_path, provider, 'listen = ["127.0.0.1:0", "127.0.0.2:0"]')
    with Serving(tmp_path) as old:
        kept, dropped = old.urls
        write_config(tmp_path, provider, f'listen = "127.0.0.1:0"\n{TLS}')
        for name in ("listen", "tls"):
            old.wait_for(f"server.{name} has changed, which needs `keyweir serve --upgrade`")
        with Serving(tmp_path, "--upgrade") as new:
            assert new.urls == [kept.replace("http", "https")]
            assert old.child.wait(120) == 0
            assert shown(kept) == certificate
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.2", int(dropped.rsplit(":", 1)[1])))


def test_a_new_certificate_is_served_and_a_bad_one_is_not(
    provider: Trickle, tmp_path: Path
) -> None:
    first = issue(tmp_path)
    write_config(tmp_path, provider, f'listen = "127.0.0.1:0"\n{TLS}')
    with Serving(tmp_path) as gateway:
        [url] = gateway.urls
        assert shown(url) == first
        second = issue(tmp_path)
        eventually(lambda: shown(url) == second)

        AUTHORITY.issue_cert("other").private_key_pem.write_to_path(tmp_path / "key.pem")
        gateway.wait_for("not reloaded.*isn't the key")
        (tmp_path / "cert.pem").write_text("half a certificate")
        gateway.wait_for("not reloaded.*PEM certificates")
        issue(tmp_path, expires=datetime(2021, 1, 1, tzinfo=UTC))
        gateway.wait_for("not reloaded.*expired at 2021")
        assert shown(url) == second

        third = issue(tmp_path)
        eventually(lambda: shown(url) == third)
        assert "PRIVATE KEY" not in gateway.log()


@contextmanager
def nginx_before(url: str, folder: Path) -> Iterator[str]:
    port = free_port()
    location = (CONF / "nginx/keyweir.conf").read_text().replace("http://127.0.0.1:8787", url)
    with running_nginx(folder, f"access_log off; server {{ listen 127.0.0.1:{port}; {location} }}"):
        yield f"http://127.0.0.1:{port}"


def test_behind_nginx_streams_flow_and_only_nginx_is_believed(
    provider: Trickle, tmp_path: Path
) -> None:
    write_config(tmp_path, provider, 'listen = "127.0.0.1:0"\ntrusted_proxies = "127.0.0.1"')
    with Serving(tmp_path) as gateway, nginx_before(gateway.urls[0], tmp_path) as front:
        with Stream(tmp_path, front) as stream:
            stream.wait_for("first half")
            provider.go.set()
            assert "[DONE]" in stream.finish()
        for url, source in [(front, "127.0.0.2"), (gateway.urls[0], "127.0.0.3")]:
            claim = ("--interface", source, "-H", "x-forwarded-for: 192.0.2.1")
            with Stream(tmp_path, url, *claim, key="wrong") as refused:
                assert " 401 " in refused.finish()
            gateway.wait_for(f'status=401 from="{source}"')


def test_only_the_new_process_refreshes_tokens(provider: Trickle, tmp_path: Path) -> None:
    authority = Authority()
    authority.life = 1
    with listening(authority) as server:
        authority.url = server.url
        config = authority.config(tmp_path) + provider.config.replace("providers.p", "providers.t")
        config += '[routes]\n"p/m" = ["t/m"]'
        with Gateway(tmp_path, config) as old, Stream(tmp_path, old.url) as stream:
            stream.wait_for("first half")
            # The new process has the same refresh token, and can be told by its scope.
            marked = old.config_file.read_text().replace('"app"', '"app"\nscope = "new"')
            (tmp_path / "keyweir.toml").write_text(marked)
            ports = ("--listen", old.url, "--admin-listen", "127.0.0.1:0")
            with Serving(tmp_path, "--upgrade", *ports):
                eventually(lambda: sum("scope" in grant for grant in authority.grants) >= 5)
                assert all("scope" in grant for grant in authority.grants[-3:])
                assert old.child.poll() is None
                provider.go.set()
                assert "[DONE]" in stream.finish()


class Notices:
    """Stands where systemd listens."""

    def __init__(self, listener: socket.socket) -> None:
        self.listener = listener
        self.main_pids: list[int] = []

    def until(self, wanted: str) -> dict[str, str]:
        """Reads up to the notice that has that field."""
        while True:
            lines = self.listener.recv(4096).decode().splitlines()
            notice = dict(line.split("=") for line in lines)
            self.main_pids += [int(notice["MAINPID"])] if "MAINPID" in notice else []
            if wanted in notice:
                return notice
            assert "STOPPING" not in notice


@pytest.fixture
def notices(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Notices]:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(tmp_path_factory.mktemp("n") / "notify"))
        listener.settimeout(120)
        notices = Notices(listener)
        try:
            yield notices
        finally:
            # Successors are no children of ours, so no `with` block ends them.
            for pid in set(notices.main_pids):
                with suppress(OSError):
                    if Path(f"/proc/{pid}/exe").resolve() == KEYWEIR:
                        os.kill(pid, signal.SIGKILL)


def test_a_service_starts_its_own_successor_and_passes_on_the_main_pid(
    provider: Trickle, notices: Notices, tmp_path: Path
) -> None:
    def upgrade() -> subprocess.CompletedProcess[str]:
        command = [str(KEYWEIR), "serve", "--upgrade"]
        return subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, text=True)

    write_config(tmp_path, provider, 'listen = "127.0.0.1:0"\nadmin_token = "env:TOKEN"')
    env = {"NOTIFY_SOCKET": notices.listener.getsockname(), "TOKEN": "only-the-service-has-this"}
    with Serving(tmp_path, **env) as first, Stream(tmp_path, first.urls[0]) as stream:
        assert notices.until("READY")["MAINPID"] == str(first.child.pid)
        first.child.send_signal(signal.SIGHUP)
        assert "MONOTONIC_USEC" in notices.until("RELOADING")
        notices.until("READY")
        stream.wait_for("first half")

        good = (tmp_path / "keyweir.toml").read_text()
        (tmp_path / "keyweir.toml").write_text(good.replace("env:TOKEN", "env:UNSET"))
        failed = upgrade()
        assert (failed.returncode, "the old one goes on" in failed.stderr) == (1, True)
        (tmp_path / "keyweir.toml").write_text(good)

        done = upgrade()
        second = int(notices.until("READY")["MAINPID"])
        assert (done.returncode, f"pid {second} serves" in done.stdout) == (0, True)
        # systemd waits for a main process to stop only if that has no parent in the service.
        assert f"PPid:\t{first.child.pid}\n" not in Path(f"/proc/{second}/status").read_text()
        os.kill(second, signal.SIGUSR2)
        third = int(notices.until("READY")["MAINPID"])
        assert len({first.child.pid, second, third}) == 3

        os.kill(third, signal.SIGTERM)
        assert int(notices.until("STOPPING")["EXTEND_TIMEOUT_USEC"]) > 600e6
        assert notices.main_pids[-1] == third
        provider.go.set()
        assert "[DONE]" in stream.finish()
        assert first.child.wait(120) == 0


@pytest.mark.parametrize("example", sorted(CONF.glob("examples/*.toml")), ids=lambda it: it.stem)
def test_each_example_config_is_valid(example: Path, tmp_path: Path) -> None:
    issue(tmp_path)
    text = example.read_text()
    (tmp_path / "keyweir.toml").write_text(text.replace("/var/lib/keyweir", "data"))
    env = {name: f"made-up-value-of-{name}" for name in re.findall(r'"env:(\w+)"', text)}
    status, said = check(tmp_path, **env)
    assert (status, "warning" in said) == (0, False), said


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions_know_the_flags(shell: str) -> None:
    script = subprocess.check_output([KEYWEIR, "completions", shell], env={}, text=True)
    assert "upgrade" in script
