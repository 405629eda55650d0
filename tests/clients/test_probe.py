"""`keyweir check --probe`."""

import json
import re
from pathlib import Path

import pytest

from loopback import Response, Seen, completion, error, listening, posts
from processes import check

MODELS: Response = 200, {"data": [{"id": name} for name in ("a-embed", "a-pro", "z-mini")]}
REPLIES = {
    "sk-good-key": completion("", stop="length"),
    "sk-wrong-key": error(401, "Incorrect API key: sk-wrong-key", "invalid_api_key"),
    "sk-broke-key": error(402, "Insufficient credits"),
    "sk-busy-key": error(429, "Rate limit reached on requests per minute", "rate_limit_exceeded"),
    "sk-odd-key": (200, {"error": {"message": "Insufficient credits", "code": 402}}),
}


def probe(folder: Path, url: str, *keys: str) -> tuple[int, list[str]]:
    env = {f"P_API_KEY_{number}": key for number, key in enumerate(keys, 1)}
    status, said = check(folder, "--probe", P_API_BASE=url, **env)
    assert "sk-" not in said
    return status, re.findall(r"(?m)^p +P_API_KEY_\d +(\w+(?: credit)?)", said)


def with_public_list(seen: Seen) -> Response:
    if seen.method == "GET":
        return MODELS
    return REPLIES[seen.headers["authorization"].removeprefix("Bearer ")]


def test_each_key_gets_its_result_from_the_cheapest_model(tmp_path: Path) -> None:
    with listening(with_public_list) as server:
        results = ["works", "bad", "no credit", "limited", "no credit"]
        assert probe(tmp_path, server.url, *REPLIES) == (1, results)
        assert [json.loads(seen.body)["model"] for seen in posts(server)] == ["z-mini"] * 5
        assert probe(tmp_path, server.url, "sk-good-key", "sk-busy-key")[0] == 0


@pytest.mark.parametrize(
    ("public", "expected"), [(True, (1, ["unknown"])), (False, (0, ["works"]))]
)
def test_only_a_private_list_proves_a_key(
    tmp_path: Path, public: bool, expected: tuple[int, list[str]]
) -> None:
    def answer(seen: Seen) -> Response:
        if seen.method == "POST":
            return error(404, "The model does not exist", "model_not_found")
        return MODELS if public or "authorization" in seen.headers else error(401, "No API key")

    with listening(answer) as server:
        assert probe(tmp_path, server.url, "sk-good-key") == expected
