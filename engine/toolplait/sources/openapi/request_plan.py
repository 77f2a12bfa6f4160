"""The request plan, which maps each argument to its location in the request. It is pinned as part of the definition."""

from typing import Any, Literal

import msgspec

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"


def normalize_media_type(media_type: str) -> str:
    """Return `media_type` in lowercase, without parameters."""
    return media_type.partition(";")[0].strip().lower()


def is_json(media_type: str) -> bool:
    """Return whether `media_type` is a JSON media type."""
    return normalize_media_type(media_type).endswith(("/json", "+json"))


class ParameterPlan(msgspec.Struct, omit_defaults=True):
    """The location and serialization style of one request parameter."""

    name: str
    place: Literal["path", "query", "header", "cookie"]
    style: str
    explode: bool = False
    # The value is serialized as JSON.
    as_json: bool = False
    # Sent when the argument is omitted.
    default: Any = None
    # The document declares that this path parameter may contain a slash.
    slashes: bool = False


class FormFieldPlan(msgspec.Struct, omit_defaults=True):
    """The serialization of a form field that does not use the default encoding."""

    file: bool = False
    media_type: str | None = None
    style: str | None = None
    explode: bool = True


class BodyPlan(msgspec.Struct, omit_defaults=True):
    """The mapping from tool arguments to the request body."""

    media_type: str
    required: bool = False
    # Either `argument` holds the entire body, or `properties` maps argument names to body properties.
    argument: str | None = None
    properties: dict[str, str] = {}
    fields: dict[str, FormFieldPlan] = {}


class ApiKey(msgspec.Struct):
    """The name and location of the API key parameter."""

    name: str
    place: str


class RequestPlan(msgspec.Struct, omit_defaults=True):
    """The mapping from an operation's arguments to an HTTP request."""

    method: str
    path: str
    # The server URL from the document, used if the config sets no `base_url`.
    server: str | None = None
    accept: str | None = None
    parameters: dict[str, ParameterPlan] = {}
    body: BodyPlan | None = None
    api_key: ApiKey | None = None
