"""Conversion of tool results for a model. Long results are truncated only here."""

from typing import Any

import msgspec

from toolplait.agent.images import ImageBudget
from toolplait.agent.model import EMPTY_RESULT_TEXT, EncodedImage, ToolCall, ToolResult
from toolplait.core.errors import ErrorCode
from toolplait.core.json_codec import decode, to_text, truncate_text
from toolplait.core.results import Block, Result


def build_error_result(call: ToolCall, code: ErrorCode, message: str) -> ToolResult:
    """Return the error result for `call`, with the text `code: message`."""
    return ToolResult(call.id, call.name, f"{code}: {message}", is_error=True, error_code=code)


def build_tool_result(call: ToolCall, result: Result, limit: int, image_budget: ImageBudget) -> ToolResult:
    """Convert `result` for the model, truncating its text to `limit` characters."""
    if result.error is not None:
        return build_error_result(call, result.error.code, truncate_middle(result.error.message, limit))
    if call.from_code:
        # A program consumes this result, so it never enters the model's context.
        return ToolResult(call.id, call.name, to_text(result.value))
    if result.content_blocks is None:
        if not (text := result.text).strip():
            return ToolResult(call.id, call.name, EMPTY_RESULT_TEXT)
        return ToolResult(call.id, call.name, truncate_middle(text, limit), is_truncated=len(text) > limit)
    images: list[EncodedImage] = []
    contents = [block.get("resource", block) for block in result.content_blocks]
    parts = _merge_text_and_value([content["text"] for content in contents if "text" in content], result)
    parts += [_describe_content(content, images, image_budget) for content in contents if "text" not in content]
    # Anthropic rejects whitespace-only text.
    text = "\n".join(filter(str.strip, parts)) or ("(see the image)" if images else EMPTY_RESULT_TEXT)
    return ToolResult(
        call.id, call.name, truncate_middle(text, limit), images=tuple(images), is_truncated=len(text) > limit
    )


def truncate_middle(text: str, limit: int) -> str:
    """Truncate `text` to `limit` characters, preserving the end, which often has a total or a cursor."""
    if len(text) <= limit:
        return text
    tail_length = limit // 5
    return (
        f"{text[: limit - tail_length]}\n[Cut here: {len(text) - limit:,} of {len(text):,} characters are left out. "
        f"Do not guess at them: ask for less, or work through the whole result in a program.]\n{text[-tail_length:]}"
    )


def _merge_text_and_value(texts: list[str], result: Result) -> list[str]:
    """Return `texts` and the value of `result`, without duplicated content."""
    value = result.value
    if value is None or value == "\n".join(texts) or value in texts:
        return texts
    # Some servers wrap their text in an object to provide structured content.
    if isinstance(value, dict) and list(value.values()) == ["\n".join(texts)]:
        return texts
    decoded_values = list(map(_try_decode_json, texts))
    # Other servers return a list as one block per item.
    if value in (decoded_values, texts):
        return [to_text(value)]
    extra_texts = [
        text for text, decoded in zip(texts, decoded_values, strict=True) if decoded not in (value, {"result": value})
    ]
    return [*extra_texts, to_text(value)]


def _try_decode_json(text: str) -> Any:
    try:
        return decode(text)
    except msgspec.DecodeError, RecursionError:
        return text


def _describe_content(content: Block, images: list[EncodedImage], image_budget: ImageBudget) -> str:
    """Return a text placeholder for non-text `content`. A valid image is appended to `images` instead."""
    data = content.get("data") or content.get("blob")
    if data is None:
        return f"[Link: {content.get('name', '')} {content.get('uri', '')}]"
    try:
        images.append(image_budget.add_image(data))
    except ValueError as reason:
        return f"[Left out: {truncate_text(str(content.get('mimeType', 'binary')), 60)} content; {reason}.]"
    return ""
