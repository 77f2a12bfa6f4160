"""Build an HTTP request from validated arguments. An argument cannot affect any location but its own."""

import mimetypes
import re
from base64 import b64decode
from collections.abc import Iterator
from typing import Any, NoReturn
from urllib.parse import quote, unquote

import httpx2

from toolplait.config.upstream import HEADER_VALUE
from toolplait.core.errors import ToolError
from toolplait.core.json_codec import encode, truncate_text
from toolplait.sources.openapi import styles
from toolplait.sources.openapi.request_plan import (
    FORM,
    MULTIPART,
    BodyPlan,
    FormFieldPlan,
    ParameterPlan,
    RequestPlan,
    is_json,
)
from toolplait.sources.openapi.routes import PLACEHOLDER, RouteTable

ParameterValues = dict[str, tuple[ParameterPlan, Any]]

_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+(?:; ?[\w-]+=[\w.+-]+)*", re.ASCII)
# Rails, Laravel and others let this name replace the request's method.
_METHOD_OVERRIDE = "_method"
_COOKIE_SAFE_CHARACTERS = "!#$&'()*+/:<=>?@[]^`{|}"


def _reject_argument(argument: str, reason: str) -> NoReturn:
    raise ToolError(f"Invalid arguments: {argument}: {reason}.", code="invalid_arguments", sent=False)


def build_request(
    client: httpx2.AsyncClient,
    plan: RequestPlan,
    arguments: dict[str, Any],
    base: httpx2.URL,
    routes: RouteTable,
    api_key: str | None,
) -> httpx2.Request:
    """Build the request that `plan` describes from `arguments`.

    Raise `ToolError` if an argument is unsafe or invalid.
    """
    values_by_location: dict[str, ParameterValues] = {"path": {}, "query": {}, "header": {}, "cookie": {}}
    for argument, parameter in plan.parameters.items():
        value = arguments.get(argument, parameter.default)
        if value is not None or parameter.place == "path":
            values_by_location[parameter.place][argument] = (
                parameter,
                encode(value).decode() if parameter.as_json else value,
            )
    template, _, template_query = plan.path.partition("#")[0].partition("?")
    path = base.raw_path.decode().partition("?")[0].rstrip("/") + _build_path(
        plan, template, values_by_location["path"], routes
    )
    query = [base.query.decode(), quote(template_query, safe="=&%")]
    headers = httpx2.Headers(dict(_build_headers(values_by_location["header"])))
    cookies = [client.headers.get("cookie", ""), *_build_cookies(values_by_location["cookie"])]
    if plan.api_key is not None and api_key is not None:
        if plan.api_key.place == "header":
            headers[plan.api_key.name] = api_key
        elif plan.api_key.place == "query":
            query.append(f"{styles.escape_value(plan.api_key.name)}={styles.escape_value(api_key)}")
        else:
            cookies.append(f"{plan.api_key.name}={api_key}")
    query += _build_query(plan, values_by_location["query"], "&".join(query))
    if any(cookies):
        headers["Cookie"] = "; ".join(filter(None, cookies))
    if plan.accept is not None and client.headers.get("accept") == "*/*":
        headers["Accept"] = plan.accept
    content = {} if plan.body is None else _build_content(plan.body, arguments, headers)
    target = "?".join(filter(None, [path, "&".join(filter(None, query))]))
    try:
        url = base.copy_with(userinfo=b"", raw_path=target.encode(), fragment=None)
        return client.build_request(plan.method, url, headers=headers, **content)
    except httpx2.InvalidURL as error:
        _reject_argument("the URL", f"it cannot be sent ({error})")


def _build_path(plan: RequestPlan, template: str, values: ParameterValues, routes: RouteTable) -> str:
    texts = {}
    for argument, (parameter, value) in values.items():
        text = texts[parameter.name] = styles.serialize_path_parameter(
            parameter.name, value, parameter.style, parameter.explode
        )
        if not unquote(text).strip("/\\"):
            _reject_argument(argument, "it is part of the path, so it cannot be empty")
        # Many servers decode %2F before routing, and may have undocumented routes.
        if not parameter.slashes and "/" in unquote(text):
            hint = f'To allow one, add "{parameter.name}" to `slashes` for this service in the config'
            _reject_argument(argument, f"it is a single path segment, so it cannot contain a slash. {hint}")
    fragments = PLACEHOLDER.split(template)
    path = "".join(
        texts[fragment] if index % 2 else quote(fragment, safe="/%:@!$&'()*+,;=")
        for index, fragment in enumerate(fragments)
    )
    if values:
        decoded = unquote(path)
        if any(segment.partition(";")[0] in (".", "..") for segment in re.split(r"[/\\]", decoded)):
            _reject_argument(", ".join(values), '"." and ".." would lead to another path')
        if conflicting_route := routes.find_conflicting_route(plan.method, template, decoded):
            _reject_argument(
                ", ".join(values), f"that would call {plan.method} {conflicting_route}, which is another operation"
            )
    return path


def _build_query(plan: RequestPlan, values: ParameterValues, static_query: str) -> Iterator[str]:
    for argument, (parameter, value) in values.items():
        if isinstance(value, dict) and parameter.explode and parameter.style != "deepObject":
            sibling_names = [
                sibling.name
                for sibling in plan.parameters.values()
                if sibling.place == "query" and sibling is not parameter
            ]
            reserved_names = {
                name.lower() for name in (*sibling_names, *httpx2.QueryParams(static_query), _METHOD_OVERRIDE)
            }
            for key in value:
                if key.lower().partition("[")[0] in reserved_names:
                    _reject_argument(
                        argument, f'its key "{truncate_text(key, 60)}" would replace another parameter of the query'
                    )
        yield from map("=".join, styles.serialize_pairs(parameter.name, value, parameter.style, parameter.explode))


def _build_headers(values: ParameterValues) -> Iterator[tuple[str, str]]:
    for argument, (parameter, value) in values.items():
        text = styles.join_values(value, parameter.style, parameter.explode, styles.format_scalar)
        if not HEADER_VALUE.fullmatch(text):
            _reject_argument(argument, "it is sent as a header, so it has to be one line of ASCII text")
        yield parameter.name, text.strip()


def _build_cookies(values: ParameterValues) -> Iterator[str]:
    def encode_value(value: Any) -> str:
        return quote(styles.format_scalar(value), safe=_COOKIE_SAFE_CHARACTERS)

    for parameter, value in values.values():
        yield f"{styles.escape_value(parameter.name)}={styles.join_values(value, 'form', False, encode_value)}"


def _build_content(body: BodyPlan, arguments: dict[str, Any], headers: httpx2.Headers) -> dict[str, Any]:
    if body.argument is None:
        value = {name: arguments[argument] for argument, name in body.properties.items() if argument in arguments}
        if not value and not body.required:
            return {}
    elif body.argument in arguments:
        value = arguments[body.argument]
    else:
        return {}
    if body.media_type in (FORM, MULTIPART) and body.argument is not None and _METHOD_OVERRIDE in value:
        _reject_argument(body.argument, f'its key "{_METHOD_OVERRIDE}" would replace the method')
    if body.media_type == MULTIPART:
        return {
            "files": [
                part for name, field_value in value.items() for part in _encode_multipart_field(name, field_value, body)
            ]
        }
    media_type = body.media_type
    if media_type == FORM:
        content = "&".join(
            "=".join(pair)
            for name, field_value in value.items()
            for pair in _encode_form_field(name, field_value, body)
        ).encode()
    elif is_json(media_type):
        content = encode(value)
    else:
        content = _decode_file_argument(body.argument or "body", value, None)[1]
    headers["Content-Type"] = media_type
    return {"content": content}


def _encode_form_field(name: str, value: Any, body: BodyPlan) -> Iterator[tuple[str, str]]:
    field = body.fields.get(name) or FormFieldPlan()
    as_json = is_json(field.media_type or "") or (field.style is None and isinstance(value, dict))
    if value is not None:
        yield from styles.serialize_pairs(
            name, encode(value).decode() if as_json else value, field.style or "form", field.explode
        )


def _encode_multipart_field(
    name: str, value: Any, body: BodyPlan
) -> Iterator[tuple[str, tuple[str | None, bytes, str | None]]]:
    field = body.fields.get(name) or FormFieldPlan()
    if value is not None and field.style is not None and not field.file:
        for key, text in styles.serialize_pairs(name, value, field.style, field.explode, styles.format_scalar):
            yield key, (None, text.encode(), None)
        return
    for item in value if isinstance(value, list) and (field.file or not is_json(field.media_type or "")) else [value]:
        if item is not None and field.file:
            yield name, _decode_file_argument(name, item, field.media_type)
        elif item is not None:
            media_type = field.media_type or ("application/json" if isinstance(item, dict | list) else None)
            yield name, (None, styles.format_scalar(item).encode(), media_type)


def _decode_file_argument(argument: str, value: Any, media_type: str | None) -> tuple[str, bytes, str]:
    """Return the filename, content and media type of a file argument. `value` holds the content; no file is read."""
    fields = {"text": value} if isinstance(value, str) else value
    if ("text" in fields) == ("base64" in fields):
        _reject_argument(argument, "specify the content as either text or base64")
    try:
        content = (
            fields["text"].encode() if "text" in fields else b64decode("".join(fields["base64"].split()), validate=True)
        )
    except ValueError:
        _reject_argument(argument, "base64 is not valid")
    filename = re.split(r"[/\\]", fields.get("filename", ""))[-1].lstrip(".") or argument
    if "media_type" in fields and not _MEDIA_TYPE.fullmatch(fields["media_type"]):
        _reject_argument(argument, "media_type should be like image/png")
    guessed_type = mimetypes.guess_type(filename)[0] or "application/octet-stream"
    return filename, content, fields.get("media_type") or media_type or guessed_type
