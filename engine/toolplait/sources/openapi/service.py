"""The client of an OpenAPI service: its allowed base URLs and its credentials."""

from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path
from urllib.parse import urljoin, urlsplit
from urllib.request import url2pathname

import httpx2
from toolplait_common.documents.loader import read_content

from toolplait.config.openapi import OpenAPISection
from toolplait.config.upstream import is_secure_url
from toolplait.core.errors import ToolError
from toolplait.core.json_codec import decode, encode
from toolplait.sources.openapi.document import InvalidDocumentError, OpenAPIDocument, load_openapi_document
from toolplait.sources.openapi.oauth import TokenProvider
from toolplait.transport.credentials import CredentialRedactor
from toolplait.transport.http_client import (
    build_static_headers,
    build_status_error,
    create_client,
    get_origin,
    send_request,
)

_MAX_DOCUMENT_SIZE = 64 * 1024 * 1024


class ServiceClient:
    """Loads the document of one OpenAPI service and sends authenticated requests to it."""

    def __init__(self, section: OpenAPISection, directory: Path, credentials: CredentialRedactor) -> None:
        self._section = section
        self._credentials = credentials
        self._spec_url = None if section.spec_url is None else httpx2.URL(section.spec_url)
        self._directory = directory
        self._base_url = None if section.base_url is None else httpx2.URL(section.base_url)
        self._base_urls: dict[str | None, httpx2.URL] = {}
        headers = build_static_headers(section, self._base_url or self._spec_url or httpx2.URL())
        self._has_credentials = bool(headers or section.auth)
        self.client = create_client(headers)
        # Store no cookies: a cookie set for one caller would be sent with the next caller's request.
        self.client.cookies = CookieJar(DefaultCookiePolicy(allowed_domains=()))
        self._anonymous_client = create_client()
        auth = section.auth
        self._token_provider = (
            TokenProvider(auth, self._anonymous_client, credentials) if auth and auth.client_id else None
        )
        # Parameters that the config sets, as (location, lowercase name).
        self.configured_parameters = {("header", name) for name in headers}
        self.configured_parameters |= {
            ("query", name.lower()) for name in (self._base_url.params if self._base_url else ())
        }
        cookies = headers.get("cookie", "").split(";")
        self.configured_parameters |= {("cookie", cookie.partition("=")[0].strip().lower()) for cookie in cookies}

    async def aclose(self) -> None:
        await self.client.aclose()
        await self._anonymous_client.aclose()

    def get_base_url(self, server: str | None) -> httpx2.URL:
        """Return the configured `base_url`, or else the document's `server` URL. Raise `InvalidDocumentError` if the
        `server` URL is invalid.
        """
        if server not in self._base_urls:
            self._base_urls[server] = self._base_url or self._resolve_server_url(server or "")
        return self._base_urls[server]

    def _resolve_server_url(self, server: str) -> httpx2.URL:
        try:
            base = httpx2.URL(urljoin(str(self._spec_url or "https:"), server))
        except ValueError, httpx2.InvalidURL:
            base = httpx2.URL()
        if base.scheme not in ("http", "https") or not base.host or "{" in server:
            raise InvalidDocumentError("the document declares no valid server URL. Set base_url")
        # Credentials may go to the origin of the spec URL, which the user chose, or for a local file to a secure URL
        # only.
        is_trusted = (
            is_secure_url(str(base)) if self._spec_url is None else get_origin(base) == get_origin(self._spec_url)
        )
        if self._has_credentials and not is_trusted:
            raise InvalidDocumentError(
                f"the document would send your credentials to {get_origin(base)}. If that is intended, set base_url"
            )
        return base.copy_with(query=None)

    async def send_authenticated_request(self, request: httpx2.Request, limit: int) -> tuple[httpx2.Response, bytes]:
        if self._token_provider is None:
            return await send_request(self.client, request, limit)
        token = await self._token_provider.get_token()
        request.headers["Authorization"] = f"Bearer {token}"
        response, body = await send_request(self.client, request, limit)
        if response.status_code != 401 or response.request is not request:
            return response, body
        request.headers["Authorization"] = f"Bearer {await self._token_provider.get_token(rejected=token)}"
        return await send_request(self.client, request, limit)

    async def load_document(self) -> OpenAPIDocument:
        """Load the OpenAPI document.

        Raise `InvalidDocumentError` if the document is invalid, or `ToolError` if the fetch fails.
        """
        spec = self._section.spec
        if isinstance(spec, dict):
            # Round-trip through JSON, because YAML libraries produce integer status keys and date objects.
            return OpenAPIDocument(decode(encode(spec)), "spec")
        if self._spec_url is not None:
            return await load_openapi_document(
                str(self._spec_url), f"the document at {get_origin(self._spec_url)}", self._download_file
            )
        file = (self._directory / Path(spec).expanduser()).resolve()

        async def read_local_file(file_url: str) -> bytes:
            components = urlsplit(file_url)
            path = Path(url2pathname(components.path)).resolve()
            if components.scheme != "file" or components.netloc or not path.is_relative_to(file.parent):
                raise InvalidDocumentError("only files in the document's own directory are read")
            try:
                return read_content(path)
            except OSError as error:
                raise InvalidDocumentError(f"{path}: {error.strerror}.") from None

        return await load_openapi_document(file.as_uri(), str(file), read_local_file)

    async def _download_file(self, file_url: str) -> bytes:
        assert self._spec_url is not None
        url = httpx2.URL(file_url)
        if get_origin(url) != get_origin(self._spec_url):
            raise InvalidDocumentError("only files on the document's own host are fetched")
        # Documents are often hosted on another origin, which must not receive the service's credentials.
        if self._base_url is not None and get_origin(self._base_url) == get_origin(url):
            response, body = await self.send_authenticated_request(
                self.client.build_request("GET", url), _MAX_DOCUMENT_SIZE
            )
        else:
            response, body = await send_request(
                self._anonymous_client, self._anonymous_client.build_request("GET", url), _MAX_DOCUMENT_SIZE
            )
        if response.is_success:
            return body
        failure = build_status_error(response, "")
        if url != self._spec_url and response.is_client_error:
            raise InvalidDocumentError(failure.message)
        hint = self._get_credentials_hint() if response.status_code in (401, 403) else ""
        raise ToolError(f"its document at {get_origin(url)} cannot be fetched: {failure.message}{hint}")

    def _get_credentials_hint(self) -> str:
        hint = " Credentials go only to the host of base_url."
        if self._section.auth is not None and self._section.auth.api_key is not None:
            hint += (
                " auth.api_key is not sent for the document, because the document defines the key's location."
                " Set base_url, and put the key under headers."
            )
        return hint
