"""Each cloud's own identity. Every source is pointed at a mock, with only loopback to be had."""

import json
import socket
import ssl
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
import trustme

from loopback import Response, Seen, ask, eventually, listening, posts
from processes import Gateway, check
from test_clouds import AWS, TOKEN, azure, bedrock, google, service_account
from test_connections import Tinyproxy

pytestmark = pytest.mark.skipif(
    [name for _, name in socket.if_nameindex()] != ["lo"],
    reason="run by `scripts/test clients`, in a network namespace with only loopback",
)

FEDERATED = "a-federated-token-from-a-file"
ROLE = "arn:aws:iam::123456789012:role/gateway"
ROLES = "/latest/meta-data/iam/security-credentials/"


def fields(seen: Seen) -> dict[str, str]:
    return dict(parse_qsl(urlsplit(seen.target).query) + parse_qsl(seen.body.decode()))


def aws_credentials(seconds: float = 3600) -> dict[str, str]:
    end = datetime.now(UTC) + timedelta(seconds=seconds)
    return {
        "Code": "Success",
        "AccessKeyId": AWS.access_key,
        "SecretAccessKey": AWS.secret_key,
        "Token": AWS.token,
        "SessionToken": AWS.token,
        "Expiration": end.isoformat().replace("+00:00", "Z"),
    }


def amazon(seen: Seen) -> Response:
    """STS, the container's agent and the instance's metadata."""
    if seen.target == "/latest/api/token":
        return 200, b"session"
    if seen.target.startswith(ROLES):
        assert seen.headers["x-aws-ec2-metadata-token"] == "session"
        return 200, b"role" if seen.target == ROLES else aws_credentials()
    if seen.target == "/container":
        assert seen.headers["authorization"] == FEDERATED
        return 200, aws_credentials()
    sent = fields(seen)
    if sent["WebIdentityToken"] != FEDERATED:
        problem = f"<Code>InvalidIdentityToken</Code><Message>{sent['WebIdentityToken']}</Message>"
        return 400, f"<ErrorResponse><Error>{problem}</Error></ErrorResponse>".encode()
    assert sent["RoleArn"] == ROLE
    xml = "".join(f"<{name}>{value}</{name}>" for name, value in aws_credentials().items())
    for name in ("Credentials", *(f"{sent['Action']}{it}" for it in ("Result", "Response"))):
        xml = f"<{name}>{xml}</{name}>"
    return 200, xml.encode()


def aws_sources(folder: Path, url: str) -> dict[str, dict[str, str]]:
    """The variables for each source. With any of them, the instance's metadata is the mock too."""
    (folder / "token").write_text(FEDERATED + "\n")
    (folder / "printed").write_text(json.dumps({"Version": 1, **aws_credentials()}))
    (folder / "profiles").write_text(
        f"[profile key]\naws_access_key_id = {AWS.access_key}\n"
        f"aws_secret_access_key = {AWS.secret_key}\naws_session_token = {AWS.token}\n"
        f"[profile process]\ncredential_process = /bin/cat {folder}/printed\n"
        f"[profile web]\nrole_arn = {ROLE}\nweb_identity_token_file = {folder}/token\n"
    )
    common = {
        "AWS_REGION": "eu-west-1",
        "AWS_CONFIG_FILE": f"{folder}/profiles",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": url,
        "AWS_ENDPOINT_URL_STS": url,
    }
    sources = {
        "instance": {},
        "variables": {
            "AWS_ACCESS_KEY_ID": AWS.access_key,
            "AWS_SECRET_ACCESS_KEY": AWS.secret_key,
            "AWS_SESSION_TOKEN": AWS.token,
        },
        "web identity": {"AWS_ROLE_ARN": ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": f"{folder}/token"},
        "container": {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{url}/container",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": f"{folder}/token",
        },
        **{f"{name} profile": {"AWS_PROFILE": name} for name in ("key", "process", "web", "no")},
    }
    return {name: common | own for name, own in sources.items()}


def bedrock_config(url: str, key: str = 'aws = "default"') -> str:
    return f'[providers.bedrock]\nbase_url = "{url}"\nkeys = [{{ {key} }}]\n'


@pytest.mark.parametrize(
    ("source", "calls"),
    [
        ("instance", 3),
        ("container", 1),
        ("web identity", 1),
        ("variables", 0),
        ("key profile", 0),
        ("process profile", 0),
        ("web profile", 1),
    ],
)
def test_aws_signs_with_each_source(tmp_path: Path, source: str, calls: int) -> None:
    with listening(amazon) as mock, listening(bedrock) as server:
        env = aws_sources(tmp_path, mock.url)[source]
        with Gateway(tmp_path, bedrock_config(server.url), **env) as gateway:
            assert [ask(gateway, "bedrock/m")[0] for _ in range(2)] == [200, 200]
    assert len(mock.seen) == calls


def test_a_keys_profile_goes_before_the_variables(tmp_path: Path) -> None:
    with listening(amazon) as mock, listening(bedrock) as server:
        env = aws_sources(tmp_path, mock.url)["variables"] | {"AWS_SECRET_ACCESS_KEY": "another"}
        with Gateway(tmp_path, bedrock_config(server.url, 'aws.profile = "key"'), **env) as gateway:
            assert ask(gateway, "bedrock/m")[0] == 200


@pytest.mark.parametrize(
    ("source", "reason"), [("web identity", "It says"), ("no profile", "has no credentials")]
)
def test_a_failed_source_is_not_replaced_by_the_instances_role(
    tmp_path: Path, source: str, reason: str
) -> None:
    with listening(amazon) as mock, listening(bedrock) as server:
        env = aws_sources(tmp_path, mock.url)[source]
        (tmp_path / "token").write_text("a-token-that-has-been-revoked")
        with Gateway(tmp_path, bedrock_config(server.url), **env) as gateway:
            status, text = ask(gateway, "bedrock/m")
            gateway.wait_for(reason)
    assert (status >= 500, "has no access token" in text, reason in text) == (True, True, False)
    assert "has-been-revoked" not in text + gateway.log()
    assert not any(seen.target.startswith("/latest") for seen in mock.seen)


def test_credentials_are_replaced_before_they_end(tmp_path: Path) -> None:
    def brief(_: Seen) -> Response:
        return 200, aws_credentials(2) | {"Token": f"session-{len(mock.seen)}"}

    with listening(brief) as mock, listening(lambda _: (200, {})) as server:
        env = aws_sources(tmp_path, mock.url)["container"]
        with Gateway(tmp_path, bedrock_config(server.url), **env) as gateway:
            eventually(lambda: len(mock.seen) >= 3)
            ask(gateway, "bedrock/m")
    assert posts(server)[0].headers["x-amz-security-token"] != "session-1"


@pytest.mark.parametrize(("source", "tunnels"), [("web identity", 1), ("instance", 0)])
def test_sts_takes_the_keys_proxy_and_ca_and_metadata_goes_direct(
    tmp_path: Path, source: str, tunnels: int
) -> None:
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with Tinyproxy(tmp_path) as proxy, listening(amazon, tls) as mock:
        proxy.wait_for("Accepting connections")
        key = f'aws = "default", proxy = "{proxy.url}"'
        config = bedrock_config("http://127.0.0.1:1", key) + f'ca = "{tmp_path}/ca.pem"'
        with Gateway(tmp_path, config, **aws_sources(tmp_path, mock.url)[source]):
            eventually(lambda: mock.seen)
    assert proxy.tunnels() == tunnels


def test_no_identity_is_sought_unless_a_key_asks(tmp_path: Path) -> None:
    with listening(amazon) as mock, listening(bedrock) as server:
        env = aws_sources(tmp_path, mock.url)["web identity"]
        assert "nothing is configured" in check(tmp_path, **env)[1]
        config = bedrock_config(server.url, 'secret = "bedrock-key"')
        with Gateway(tmp_path, config, **env) as gateway:
            assert ask(gateway, "bedrock/m")[0] == 200
    assert mock.seen == []


def test_an_aws_identity_is_given_no_region_by_default(tmp_path: Path) -> None:
    (tmp_path / "keyweir.toml").write_text(bedrock_config("http://127.0.0.1:1"))
    assert "signs for a region" in check(tmp_path)[1]


def google_cloud(seen: Seen) -> Response:
    if seen.target.startswith("/computeMetadata/v1/instance/service-accounts/default/token"):
        assert seen.headers["metadata-flavor"] == "Google"
    elif seen.target == "/sts":
        assert FEDERATED.encode() in seen.body
    else:
        return google(seen)
    return 200, {"access_token": TOKEN, "expires_in": 3599, "token_type": "Bearer"}


@pytest.mark.parametrize("first_call", ["/computeMetadata", "/sts", "/token"])
def test_googles_default_credentials(tmp_path: Path, first_call: str) -> None:
    with listening(google_cloud) as server:
        env = {"GCE_METADATA_HOST": urlsplit(server.url).netloc, "GOOGLE_CLOUD_PROJECT": "acme"}
        if first_call == "/token":
            (tmp_path / ".config/gcloud").mkdir(parents=True)
            account = Path(service_account(tmp_path, server.url))
            account.rename(tmp_path / ".config/gcloud/application_default_credentials.json")
        if first_call == "/sts":
            (tmp_path / "token").write_text(FEDERATED)
            federation = {
                "type": "external_account",
                "audience": "//iam.example/projects/1/pools/p",
                "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
                "token_url": f"{server.url}/sts",
                "credential_source": {"file": f"{tmp_path}/token", "format": {"type": "text"}},
            }
            (tmp_path / "federation.json").write_text(json.dumps(federation))
            env["GOOGLE_APPLICATION_CREDENTIALS"] = f"{tmp_path}/federation.json"
        keys = 'keys = [{ service_account = "default" }]'
        with Gateway(
            tmp_path, f'[providers.vertex]\nbase_url = "{server.url}"\n{keys}', **env
        ) as it:
            assert ask(it, "vertex/gemini-x")[0] == 200
    [asked, sent] = server.seen
    assert asked.target.startswith(first_call)
    assert sent.target.startswith("/v1/projects/acme/")


def microsoft(seen: Seen) -> Response:
    path = urlsplit(seen.target).path
    if path == "/acme/oauth2/v2.0/token" and "client_assertion" in fields(seen):
        assert fields(seen) == {
            "grant_type": "client_credentials",
            "client_id": "app",
            "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            "client_assertion": FEDERATED,
            "scope": "https://cognitiveservices.azure.com/.default",
        }
        return 200, {"access_token": TOKEN, "expires_in": 3599}
    proofs = {
        "/metadata/identity/oauth2/token": ("metadata", "true"),
        "/app-service": ("x-identity-header", "of-the-app"),
    }
    if path not in proofs:
        return azure(seen)
    assert proofs[path] in seen.headers.items()
    assert fields(seen)["resource"] == "https://cognitiveservices.azure.com"
    assert fields(seen)["client_id"] == "app"
    return 200, {"access_token": TOKEN, "expires_on": str(int(time.time()) + 3600)}


@pytest.mark.parametrize("source", ["machine", "app service", "workload", "secret"])
def test_azures_default_credentials(tmp_path: Path, source: str) -> None:
    (tmp_path / "token").write_text(FEDERATED)
    with listening(microsoft) as server:
        app = {"IDENTITY_ENDPOINT": f"{server.url}/app-service", "IDENTITY_HEADER": "of-the-app"}
        first_call, own = {
            "machine": ("/metadata", {}),
            "app service": ("/app-service", app),
            "workload": ("/acme", {"AZURE_FEDERATED_TOKEN_FILE": f"{tmp_path}/token"}),
            "secret": ("/acme", {"AZURE_CLIENT_SECRET": "s~1"}),
        }[source]
        env = {
            "AZURE_POD_IDENTITY_AUTHORITY_HOST": server.url,
            "AZURE_AUTHORITY_HOST": f"{server.url}/",
            "AZURE_TENANT_ID": "acme",
            "AZURE_CLIENT_ID": "app",
        }
        config = f'[providers.azure]\nbase_url = "{server.url}"\nkeys = [{{ entra = "default" }}]'
        with Gateway(tmp_path, config, **env, **own) as gateway:
            assert ask(gateway, "azure/gpt-x")[0] == 200
    [asked, sent] = server.seen
    assert asked.target.startswith(first_call)
    assert sent.headers["authorization"] == f"Bearer {TOKEN}"
