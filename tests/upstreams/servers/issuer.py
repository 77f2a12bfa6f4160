"""A mock OAuth issuer that authorizes every request, and ASGI middleware that accepts only its tokens."""

import secrets
from base64 import b64decode, urlsafe_b64encode
from hashlib import sha256
from urllib.parse import parse_qsl, urlencode

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, RedirectResponse
from starlette.routing import Route

CLIENT = {"client_id": "robot", "client_secret": "robot-secret-51"}


class MockOAuthIssuer:
    def __init__(self):
        self.base_url = None
        self.valid_tokens = set()
        self.issued_tokens = []
        self.requests = []
        self._challenges = {}
        self.app = Starlette(
            routes=[
                Route("/.well-known/oauth-authorization-server", self._get_metadata),
                Route("/register", self._register_client, methods=["POST"]),
                Route("/authorize", self._authorize_client),
                Route("/token", self._issue_token, methods=["POST"]),
            ]
        )

    async def _get_metadata(self, request):
        self.requests.append("metadata")
        return JSONResponse(
            {
                "issuer": self.base_url,
                "authorization_endpoint": f"{self.base_url}/authorize",
                "token_endpoint": f"{self.base_url}/token",
                "registration_endpoint": f"{self.base_url}/register",
                "response_types_supported": ["code"],
                "code_challenge_methods_supported": ["S256"],
            }
        )

    async def _register_client(self, request):
        return JSONResponse(await request.json() | {"client_id": "registered"}, 201)

    async def _authorize_client(self, request):
        code, query = secrets.token_hex(8), request.query_params
        self._challenges[code] = query["code_challenge"]
        return RedirectResponse(f"{query['redirect_uri']}?{urlencode({'code': code, 'state': query['state']})}", 302)

    async def _issue_token(self, request):
        form = dict(parse_qsl((await request.body()).decode()))
        self.requests.append(form)
        if form["grant_type"] == "authorization_code":
            code_challenge = urlsafe_b64encode(sha256(form["code_verifier"].encode()).digest()).rstrip(b"=").decode()
            is_accepted = self._challenges.pop(form["code"]) == code_challenge
        else:
            credentials = b64decode(request.headers.get("authorization", "").removeprefix("Basic ")).decode()
            is_accepted = credentials == ":".join(CLIENT.values())
        if not is_accepted:
            return JSONResponse({"error": "invalid_client"}, 401)
        self.issued_tokens.append(token := secrets.token_hex(12))
        self.valid_tokens.add(token)
        return JSONResponse({"access_token": token, "token_type": "Bearer", "expires_in": 3600})

    def require_token(self, app):
        async def authenticate_request(scope, receive, send):
            if scope["type"] != "http":
                return await app(scope, receive, send)
            headers, responder = Headers(scope=scope), app
            origin = f"http://{headers['host']}"
            if scope["path"].startswith("/.well-known/oauth-protected-resource"):
                responder = JSONResponse({"resource": f"{origin}/mcp", "authorization_servers": [self.base_url]})
            elif headers.get("authorization", "").removeprefix("Bearer ") not in self.valid_tokens:
                challenge = f'Bearer resource_metadata="{origin}/.well-known/oauth-protected-resource/mcp"'
                responder = JSONResponse({"error": "invalid_token"}, 401, {"WWW-Authenticate": challenge})
            return await responder(scope, receive, send)

        return authenticate_request
