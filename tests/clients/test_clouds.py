"""Vertex, Azure and Bedrock. PyJWT checks the assertions, and botocore the signatures."""

import hashlib
import json
import re
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import parse_qsl

import jwt
import pytest
from botocore.auth import SigV4Auth  # type: ignore[import-untyped]
from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]
from botocore.credentials import Credentials  # type: ignore[import-untyped]
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from loopback import Response, Seen, ask, completion, error, listening, posts
from processes import Gateway, check

RSA = rsa.generate_private_key(65537, 2048)
EMAIL = "gateway@acme.iam.example"
TOKEN = "an-access-token-of-some-length"
AWS = Credentials("AKIDEXAMPLE", "made/up+secret/access/key", "made/up+session/token==")

TEXT = {"text": "Hello"}
GEMINI = {"candidates": [{"content": {"role": "model", "parts": [TEXT]}, "finishReason": "STOP"}]}
CLAUDE = {
    "type": "message",
    "role": "assistant",
    "content": [{"type": "text", **TEXT}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 1, "output_tokens": 1},
}
CONVERSE = {
    "output": {"message": {"role": "assistant", "content": [TEXT]}},
    "stopReason": "end_turn",
}


def google(seen: Seen) -> Response:
    if seen.target == "/token":
        form = dict(parse_qsl(seen.body.decode()))
        assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
        audience = f"http://{seen.headers['host']}/token"
        claims = jwt.decode(
            form["assertion"], RSA.public_key(), ["RS256"], audience=audience, issuer=EMAIL
        )
        assert claims["scope"] == "https://www.googleapis.com/auth/cloud-platform"
        assert claims["exp"] - claims["iat"] == 3600
        return 200, {"access_token": TOKEN, "expires_in": 3599}
    if seen.headers.get("authorization") != f"Bearer {TOKEN}":
        return error(401, "no token")
    return 200, CLAUDE if "anthropic" in seen.target else GEMINI


def service_account(folder: Path, url: str) -> str:
    pem = RSA.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    account = {"type": "service_account", "project_id": "acme", "client_email": EMAIL}
    text = json.dumps({**account, "private_key": pem, "token_uri": f"{url}/token"}, indent=2)
    (folder / "account.json").write_text(text)
    return str(folder / "account.json")


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages"])
@pytest.mark.parametrize(
    ("model", "stream", "call"),
    [
        ("gemini-x", False, "google/models/gemini-x:generateContent"),
        ("gemini-x", True, "google/models/gemini-x:streamGenerateContent?alt=sse"),
        ("claude-opus-5", False, "anthropic/models/claude-opus-5:rawPredict"),
        ("claude-x@2025", True, "anthropic/models/claude-x@2025:streamRawPredict"),
    ],
)
def test_vertex(tmp_path: Path, path: str, model: str, stream: bool, call: str) -> None:
    with listening(google) as server:
        config = f"""
            [providers.vertex]
            base_url = "{server.url}"
            location = "us-east5"
            keys = [{{ service_account = "{service_account(tmp_path, server.url)}" }}]
        """
        with Gateway(tmp_path, config) as gateway:
            status, text = ask(gateway, f"vertex/{model}", path, stream)
    assert (status, "Hello" in text) == (200, True)
    [_, sent] = posts(server)
    assert sent.target == f"/v1/projects/acme/locations/us-east5/publishers/{call}"
    body = json.loads(sent.body)
    assert "model" not in body
    assert body.get("anthropic_version") == ("vertex-2023-10-16" if "claude" in model else None)


def azure(seen: Seen) -> Response:
    if seen.target == "/acme/oauth2/v2.0/token":
        assert dict(parse_qsl(seen.body.decode())) == {
            "grant_type": "client_credentials",
            "client_id": "app",
            "client_secret": "s~1",
            "scope": "https://cognitiveservices.azure.com/.default",
        }
        return 200, {"access_token": TOKEN, "expires_in": "3599"}
    return (200, CLAUDE) if "anthropic" in seen.target else completion()


@pytest.mark.parametrize("entra", [False, True])
@pytest.mark.parametrize(
    ("model", "target", "header"),
    [
        ("gpt-x", "/openai/v1/chat/completions", "api-key"),
        ("claude-x", "/anthropic/v1/messages", "x-api-key"),
    ],
)
def test_azure(tmp_path: Path, entra: bool, model: str, target: str, header: str) -> None:
    with listening(azure) as server:
        app = f'tenant="acme", client_id="app", client_secret="s~1", authority="{server.url}"'
        key = f"{{ entra = {{ {app} }} }}" if entra else '"azure-key"'
        config = f'[providers.azure]\nbase_url = "{server.url}/"\nkeys = [{key}]'
        with Gateway(tmp_path, config) as gateway:
            for path in ("/v1/chat/completions", "/v1/messages"):
                assert ask(gateway, f"azure/{model}", path)[0] == 200
                sent = posts(server)[-1]
                proof = {k: v for k, v in sent.headers.items() if re.search("key|auth", k)}
                assert sent.target == target
                assert ("max_tokens" in json.loads(sent.body)) == ("claude" in model)
                assert proof == (
                    {"authorization": f"Bearer {TOKEN}"} if entra else {header: "azure-key"}
                )


def bedrock(seen: Seen) -> Response:
    sent = seen.headers["authorization"]
    assert re.fullmatch(r"/model/[^/:]+/converse(\?.*)?", seen.target)
    if sent == "Bearer bedrock-key":
        return 200, CONVERSE
    names = re.findall("SignedHeaders=([^,]+)", sent)[0].split(";")
    assert {"host", "x-amz-date", "x-amz-security-token"} <= set(names)
    assert seen.headers["x-amz-content-sha256"] == hashlib.sha256(seen.body).hexdigest()
    url = f"http://{seen.headers['host']}{seen.target}"
    request = AWSRequest(seen.method, url, {name: seen.headers[name] for name in names}, seen.body)
    request.context["timestamp"] = stamp = seen.headers["x-amz-date"]
    assert abs((datetime.now(UTC) - datetime.fromisoformat(stamp)).total_seconds()) < 300
    signer = SigV4Auth(AWS, "bedrock", "eu-west-1")
    canonical = signer.canonical_request(request)
    signature = signer.signature(signer.string_to_sign(request, canonical), request)
    parts = f"Credential={signer.scope(request)}, SignedHeaders={';'.join(names)}"
    if sent == f"AWS4-HMAC-SHA256 {parts}, Signature={signature}":
        return 200, CONVERSE
    return 403, {"message": f"The request signature we calculated does not match: {canonical}"}


def bedrock_config(url: str, secret: str) -> str:
    return f"""
        [providers.bedrock]
        base_url = "{url}"
        region = "eu-west-1"
        [[providers.bedrock.keys]]
        aws.access_key_id = "{AWS.access_key}"
        aws.secret_access_key = "{secret}"
        aws.session_token = "{AWS.token}"
    """


@pytest.mark.parametrize("query", ["", "?b=2&a=x%2Fy"])
@pytest.mark.parametrize("model", ["eu.acme.model-v1:0", "arn:aws:bedrock:eu-west-1:1:profile/a"])
def test_bedrock_signatures(tmp_path: Path, model: str, query: str) -> None:
    with (
        listening(bedrock) as server,
        Gateway(tmp_path, bedrock_config(f"{server.url}/{query}", AWS.secret_key)) as gateway,
    ):
        status, text = ask(gateway, f"bedrock/{model}")
    assert (status, "Hello" in text) == (200, True)


def test_a_wrong_signature_shows_no_secret(tmp_path: Path) -> None:
    with (
        listening(bedrock) as server,
        Gateway(tmp_path, bedrock_config(server.url, "a-wrong-secret")) as gateway,
    ):
        status, text = ask(gateway, "bedrock/m")
        assert (status, "refuses the gateway's key" in text) == (502, True)
        assert AWS.token not in text + gateway.log()


def test_each_cloud_from_the_environment(tmp_path: Path) -> None:
    with listening(google) as vertex, listening(azure) as microsoft, listening(bedrock) as amazon:
        status, said = check(
            tmp_path,
            "--probe",
            VERTEX_API_BASE=vertex.url,
            GOOGLE_APPLICATION_CREDENTIALS=service_account(tmp_path, vertex.url),
            AZURE_OPENAI_ENDPOINT=microsoft.url,
            AZURE_OPENAI_API_KEY="azure-key",
            KEYWEIR_MODEL="azure/gpt-x",
            BEDROCK_API_BASE=amazon.url,
            AWS_BEARER_TOKEN_BEDROCK="bedrock-key",
        )
    assert (status, said.count(" works ")) == (0, 3), said


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"VERTEX_PROJECT": "a"}, " aiplatform.googleapis.com"),
        ({"VERTEX_LOCATION": "eu"}, " aiplatform.eu.rep.googleapis.com"),
        ({"VERTEX_LOCATION": "us-east5"}, " us-east5-aiplatform.googleapis.com"),
        ({"BEDROCK_REGION": "eu-west-1"}, "1 key    bedrock-runtime.eu-west-1.amazonaws.com"),
        ({"AZURE_API_KEY": "k", "AZURE_RESOURCE_NAME": "Acme"}, " acme.openai.azure.com"),
        ({"AZURE_API_KEY": "k"}, "set AZURE_RESOURCE_NAME"),
        ({"AZURE_API_KEY": "k", "AZURE_RESOURCE_NAME": "https://a"}, "goes in `base_url`"),
        ({}, "nothing is configured"),
    ],
)
def test_hosts_follow_the_settings(tmp_path: Path, env: dict[str, str], expected: str) -> None:
    """Without `--probe`, nothing is contacted."""
    general = {
        "GOOGLE_APPLICATION_CREDENTIALS": service_account(tmp_path, "http://127.0.0.1:1"),
        "AWS_ACCESS_KEY_ID": AWS.access_key,
        "AWS_SECRET_ACCESS_KEY": AWS.secret_key,
    }
    assert expected in check(tmp_path, **general, **env)[1]
