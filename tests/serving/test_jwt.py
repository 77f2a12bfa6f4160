"""JWT authentication with a loopback issuer, scopes, and isolation between callers."""

import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from mcp import MCPError
from starlette.responses import JSONResponse
from toolplait import ConfigError, Engine, tool
from toolplait.serving import jwt_verifier as issuer_module
from toolplait.serving.app import HTTPApp

from tests.serving.server_harness import (
    CURRENT_PROTOCOL,
    RunningServer,
    ScriptedUser,
    ShopProject,
    get_error_code,
    get_text,
    host_app,
    parametrize_protocols,
    serve_engine,
)
from tests.serving.test_approvals import send_call_round

AUDIENCE = "https://tools.example/mcp"
SCOPES = {"read": ["add", "total", "run_code"], "all": "*"}
RSA_KEY = rsa.generate_private_key(65537, 2048)


class IdentityProvider:
    """An identity provider: it publishes keys and signs tokens."""

    def __init__(self):
        self.keys = {"first": (RSA_KEY, "RS256")}
        self.fetch_count = 0
        self.is_unavailable = False

    async def __call__(self, scope, receive, send):
        body = {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        if scope["path"] == "/keys":
            self.fetch_count += 1
            body = {"keys": [self._get_public_jwk(kid) for kid in self.keys]}
        await JSONResponse(body, 500 if self.is_unavailable else 200)(scope, receive, send)

    def _get_public_jwk(self, kid):
        key, algorithm = self.keys[kid]
        return jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True) | {"kid": kid}

    def issue_token(self, sub="ada", kid="first", signer=None, **claim_overrides):
        claims = {
            "iss": self.url,
            "aud": AUDIENCE,
            "sub": sub,
            "exp": time.time() + 600,
            "scope": "all",
        } | claim_overrides
        key, algorithm = signer or self.keys[kid]
        key = None if key is None else jwt.Key.load(key, algorithm)
        return jwt.encode({name: value for name, value in claims.items() if value}, key, algorithm, {"kid": kid})

    def serve_with_jwt(self, engine):
        return serve_engine(engine, token=None, jwt={"issuer": self.url, "audience": AUDIENCE, "scopes": SCOPES})


@pytest.fixture
async def provider():
    provider = IdentityProvider()
    async with host_app(provider) as server:
        provider.url = server.url
        yield provider


async def get_status(server, token):
    async with server.create_http_client(token) as http:
        return (await http.get("/openapi.json")).status_code


async def test_only_a_current_token_of_the_issuer_for_this_server_is_accepted(provider):
    other_key = ec.generate_private_key(ec.SECP256R1())
    invalid_tokens = {
        "expired": provider.issue_token(exp=time.time() - 1),
        "without an expiry": provider.issue_token(exp=None),
        "not yet valid": provider.issue_token(nbf=time.time() + 600),
        "for another server": provider.issue_token(aud="https://other.example"),
        "for no server": provider.issue_token(aud=None),
        "from another issuer": provider.issue_token(iss="https://other.example"),
        "for nobody": provider.issue_token(sub=None),
        "signed with another key": provider.issue_token(signer=(rsa.generate_private_key(65537, 2048), "RS256")),
        "signed with another kind of key": provider.issue_token(signer=(other_key, "ES256")),
        "signed with a shared secret": provider.issue_token(signer=("s" * 32, "HS256")),
        "unsigned": provider.issue_token(signer=(None, "none")),
        "no JWT": "a.b.c",
    }
    async with provider.serve_with_jwt(Engine()) as server:
        assert await get_status(server, provider.issue_token()) == 200
        assert await get_status(server, provider.issue_token(scope=None, scp=["read"], aud=["x", AUDIENCE])) == 200
        assert await get_status(server, provider.issue_token(scope="openid")) == 403
        assert {reason: await get_status(server, token) for reason, token in invalid_tokens.items()} == dict.fromkeys(
            invalid_tokens, 401
        )


async def test_unauthenticated_challenge_links_to_issuer(provider):
    async with (
        provider.serve_with_jwt(Engine()) as server,
        RunningServer(server.url, None).create_http_client() as http,
    ):
        challenge = (await http.post("/mcp")).headers["WWW-Authenticate"]
        metadata = (await http.get(challenge.partition('resource_metadata="')[2].rstrip('"'))).json()
    assert (metadata["resource"], metadata["authorization_servers"]) == (f"{server.url}/mcp", [provider.url])


async def test_rotated_keys_are_fetched_with_rate_limit(provider, monkeypatch):
    async with provider.serve_with_jwt(Engine()) as server:
        assert await get_status(server, provider.issue_token()) == 200
        provider.keys = {"second": (ec.generate_private_key(ec.SECP256R1()), "ES256")}
        monkeypatch.setattr(issuer_module, "_MIN_FETCH_INTERVAL", 600)
        assert [await get_status(server, provider.issue_token(kid="second")) for _ in range(3)] == [401] * 3
        assert provider.fetch_count == 1
        monkeypatch.setattr(issuer_module, "_MIN_FETCH_INTERVAL", 0)
        assert await get_status(server, provider.issue_token(kid="second")) == 200
        assert await get_status(server, provider.issue_token(signer=(RSA_KEY, "RS256"))) == 401


async def test_unavailable_jwks_returns_503(provider):
    provider.is_unavailable = True
    async with provider.serve_with_jwt(Engine()) as server:
        assert await get_status(server, provider.issue_token()) == 503


@parametrize_protocols
async def test_scopes_apply_to_lists_calls_searches_and_programs(provider, code_shop, protocol_version):
    async with (
        provider.serve_with_jwt(code_shop.create_engine()) as server,
        server.open_mcp_client(protocol_version, provider.issue_token(scope="read")) as client,
    ):
        tools = (await client.list_tools()).tools
        assert {listed_tool.name for listed_tool in tools} == {"add", "total", "run_code", "search_tools"}
        assert "reserve" not in str(tools) + get_text(
            await client.call_tool("search_tools", {"query": "put item aside"})
        )
        assert get_error_code(await client.call_tool("reserve", {"item": "x"})) == "denied"
        assert (await client.call_tool("run_code", {"code": 'await reserve(item="x")'})).is_error
        assert (await client.call_tool("run_code", {"code": "await add(a=1)"})).structured_content["result"] == 2
    assert code_shop.read_effects() == []


async def test_keys_runs_approvals_and_sessions_are_scoped_to_caller(provider, code_shop):
    ada, bob = provider.issue_token("ada"), provider.issue_token("bob")
    request_options = {"json": {"item": "hat"}, "headers": {"Idempotency-Key": "k"}}
    async with (
        provider.serve_with_jwt(code_shop.create_engine()) as server,
        server.create_http_client(ada) as ada_client,
        server.create_http_client(bob) as bob_client,
    ):
        run_id = (await ada_client.post("/tools/reserve", **request_options)).json()["run_id"]
        assert (await bob_client.post("/tools/reserve", **request_options)).json()["run_id"] != run_id
        assert [(await http_client.get(f"/runs/{run_id}")).status_code for http_client in (ada_client, bob_client)] == [
            200,
            404,
        ]
        await ada_client.post("/tools/run_code", json={"code": "kept = 7", "session": "s"})
        responses = [
            await http_client.post("/tools/run_code", json={"code": "kept", "session": "s"})
            for http_client in (ada_client, bob_client)
        ]
        assert [response.json()["ok"] for response in responses] == [True, False]
        async with (
            server.open_mcp_client(CURRENT_PROTOCOL, ada, ScriptedUser()) as first,
            server.open_mcp_client(CURRENT_PROTOCOL, bob, ScriptedUser()) as second,
        ):
            input_required = await send_call_round(first, "pay", {"amount": 1})
            with pytest.raises(MCPError, match="requestState"):
                await send_call_round(second, "pay", {"amount": 1}, input_required)
    assert code_shop.read_effects() == ["reserve hat"] * 2


async def test_cached_reads_and_mcp_sessions_belong_to_one_caller(provider):
    reads = []

    @tool(effect="read", cache=True)
    async def count() -> int:
        reads.append(1)
        return len(reads)

    initialize_params = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }
    async with (
        provider.serve_with_jwt(Engine(count)) as server,
        server.create_http_client(provider.issue_token("ada")) as ada_client,
        server.create_http_client(provider.issue_token("bob")) as bob_client,
    ):
        assert [
            (await http_client.post("/tools/count")).json()["value"]
            for http_client in (ada_client, bob_client, ada_client)
        ] == [1, 2, 1]
        initialize_response = await ada_client.post(
            "/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": initialize_params}
        )
        session = {"Mcp-Session-Id": initialize_response.headers["Mcp-Session-Id"]}
        ping = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
        assert [
            (await http_client.post("/mcp", json=ping, headers=session)).status_code
            for http_client in (ada_client, bob_client)
        ] == [200, 404]


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"jwt": {"issuer": "https://id.example"}}, "needs an audience"),
        ({"jwt": {"issuer": "http://id.example", "audience": "a"}}, "should start with https"),
        ({"origins": ["*"]}, "should be a URL"),
        ({"hosts": ["https://tools.example"]}, "one host name"),
        ({"tokn": "x"}, 'unknown key "tokn"'),
    ],
)
def test_invalid_setting_error_names_the_key(tmp_path, settings, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        HTTPApp(ShopProject.from_template(tmp_path, serve=settings).create_engine())
