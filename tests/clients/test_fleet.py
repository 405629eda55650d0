"""OAuth2 in a fleet: three gateways with one refresh token that is good for one use."""

import shutil
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from loopback import ask, eventually
from processes import Gateway, Process, check
from test_oauth import FIRST, SECRET, Authority, authority

__all__ = ["authority"]

SERVER = shutil.which("valkey-server")


class Valkey:
    def __init__(self, folder: Path, port: int) -> None:
        self.folder, self.port = folder, port
        self.table = f'[fleet]\nredis_url = "redis://127.0.0.1:{port}"\ntimeout = "5s"\n'

    @contextmanager
    def running(self) -> Iterator[None]:
        program = SERVER or pytest.skip("valkey-server is not installed")
        flags = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        with Process([program, *flags], self.folder, {}) as server:
            server.wait_for("Ready to accept connections")
            yield

    @contextmanager
    def overheard(self) -> Iterator[bytearray]:
        """Collects every command that the server gets."""
        heard = bytearray()
        with socket.create_connection(("127.0.0.1", self.port), 60) as connection:
            connection.sendall(b"MONITOR\r\n")
            connection.recv(5)
            yield heard
            connection.sendall(b"QUIT\r\n")
            while more := connection.recv(1 << 16):
                heard += more


@pytest.fixture
def valkey(tmp_path: Path) -> Iterator[Valkey]:
    # Bound but not listening, so that nothing else gets the port while the server is down.
    with socket.socket() as reservation:
        reservation.bind(("127.0.0.1", 0))
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        yield Valkey(tmp_path, reservation.getsockname()[1])


@contextmanager
def fleet(authority: Authority, valkey: Valkey, names: str = "abc") -> Iterator[list[Gateway]]:
    with ExitStack() as stack:
        gateways = []
        for folder in (valkey.folder / name for name in names):
            folder.mkdir()
            config = valkey.table + authority.config(folder)
            gateways.append(stack.enter_context(Gateway(folder, config)))
        assert all(gateway.url for gateway in gateways)
        yield gateways


def burst(gateways: list[Gateway]) -> set[int]:
    with ThreadPoolExecutor(30) as pool:
        return set(pool.map(lambda gateway: ask(gateway)[0], gateways * 10))


def test_a_fleet_refreshes_once_and_shows_no_secret(authority: Authority, valkey: Valkey) -> None:
    authority.gate.clear()
    with valkey.running(), valkey.overheard() as heard, fleet(authority, valkey) as gateways:
        threading.Timer(0.5, authority.gate.set).start()
        for refreshes in (1, 2, 3):
            assert burst(gateways) == {200}
            assert len(authority.grants) == refreshes
            authority.access_token = "revoked"
    assert b"refresh" in heard
    for secret in (SECRET, FIRST, "access-token-", "rotated/token", "rotated\\\\/token"):
        assert secret.encode() not in heard


def test_each_gateway_can_take_the_line_over(authority: Authority, valkey: Valkey) -> None:
    with valkey.running(), fleet(authority, valkey) as gateways:
        for refreshes, gateway in enumerate(gateways * 2, 1):
            assert ask(gateway)[0] == 200
            assert len(authority.grants) == refreshes
            authority.access_token = "revoked"


def test_the_line_outlasts_an_empty_restart(authority: Authority, valkey: Valkey) -> None:
    with ExitStack() as first_server:
        first_server.enter_context(valkey.running())
        with fleet(authority, valkey, "ab") as gateways:
            assert burst(gateways) == {200}
            first_server.close()
            assert burst(gateways) == {200}
            with valkey.running():
                for gateway in gateways:
                    gateway.wait_for(r"(?s)Cut off.*joined the fleet")
                authority.access_token = "revoked"
                with fleet(authority, valkey, "c") as newcomers:
                    assert burst(newcomers + gateways) == {200}
    assert len(authority.grants) == 2


def test_short_lived_tokens_are_renewed_in_one_line(authority: Authority, valkey: Valkey) -> None:
    authority.life = 2
    with valkey.running(), fleet(authority, valkey) as gateways:
        eventually(lambda: len(authority.grants) >= 4)
        assert not any("invalid_grant" in gateway.log() for gateway in gateways)


def test_a_probe_takes_its_turn_like_a_gateway(authority: Authority, valkey: Valkey) -> None:
    with valkey.running(), fleet(authority, valkey, "a") as gateways:
        assert burst(gateways) == {200}
        config = valkey.table + authority.config(valkey.folder)
        probed = config.replace("[providers.p]", '[providers.p]\nprobe_model = "m"')
        (valkey.folder / "keyweir.toml").write_text(probed)
        status, said = check(valkey.folder, "--probe")
        assert status == 0, said
        assert len(authority.grants) == 1
