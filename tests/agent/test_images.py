from base64 import b64encode, encodebytes
from struct import pack

import pytest
from toolplait import Engine, Reply
from toolplait.agent.images import ImageBudget

from tests.agent.endpoint import ScriptedReply, build_call_reply
from tests.agent.support_tools import build_agent, run_task

# For each format, a function that returns the file header of an image with the specified height in pixels.
HEADERS = {
    "png": lambda height: b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + pack(">II", 1, height),
    "gif": lambda height: b"GIF89a" + pack("<HH", 1, height),
    "jpeg": lambda height: b"\xff\xd8\xff\xe0\0\4ab\xff\xff\xc2\0\x11\x08" + pack(">HH", height, 1),
    "webp lossy": lambda height: b"RIFF\0\0\0\0WEBPVP8 " + bytes(10) + pack("<HH", 1, height),
    "webp lossless": lambda height: b"RIFF\0\0\0\0WEBPVP8L" + bytes(5) + pack("<I", (height - 1) << 14),
    "webp extended": lambda height: b"RIFF\0\0\0\0WEBPVP8X" + bytes(11) + (height - 1).to_bytes(3, "little"),
}


def build_image(height=1, image_format="png", padding_size=0):
    return b64encode(HEADERS[image_format](height) + bytes(padding_size)).decode()


def build_screenshot_tool(support_tools, data):
    return support_tools.build_raw_tool(
        "shoot", value=Reply(" ", [{"type": "text", "text": " "}, {"type": "image", "data": data}])
    )


PNG = build_image()


async def test_images_reach_the_model_and_other_media_are_named(endpoint, support_tools):
    blocks = [
        {"type": "text", "text": "The page."},
        {"type": "image", "mimeType": "image/jpeg", "data": PNG},
        {"type": "image", "mimeType": "image/svg+xml", "data": "PHN2Zz4="},
    ]
    endpoint.queue_replies(ScriptedReply(calls=[("shoot", {}), ("look_up", {"name": "J"})]), "Seen.")
    await run_task(
        endpoint, [support_tools.build_raw_tool("shoot", value=Reply("The page.", blocks)), *support_tools.tools]
    )
    expected = f'"media_type":"image/png","data":"{PNG}"' if endpoint.provider == "anthropic" else f"png;base64,{PNG}"
    assert expected in endpoint.raw[1].decode()
    assert "[Left out: image/svg+xml content" in str(endpoint.get_tool_results()[0])


async def test_unsupported_image_is_replaced_with_a_text_notice(claude, support_tools):
    for data, settings, expected in [
        (build_image(9000), {}, "8,000 pixels"),
        (PNG, {"images": False}, "shown no images"),
    ]:
        claude.queue_replies(build_call_reply("shoot"), "Seen.")
        await run_task(claude, [build_screenshot_tool(support_tools, data)], **settings)
        assert expected in claude.get_tool_results()[0]


@pytest.mark.parametrize("kind", HEADERS)
def test_size_is_read_in_every_format(kind):
    image_budget = ImageBudget(enabled=True)
    assert image_budget.add_image(build_image(8000, kind)).media_type == f"image/{kind.split()[0]}"
    with pytest.raises(ValueError, match="8,000 pixels"):
        image_budget.add_image(build_image(8001, kind))
    with pytest.raises(ValueError, match="corrupt"):
        image_budget.add_image(b64encode(HEADERS[kind](1)[:-1]).decode())


def test_wave_audio_is_not_detected_as_webp():
    with pytest.raises(ValueError, match="not an image"):
        ImageBudget(enabled=True).add_image(b64encode(b"RIFF\0\0\0\0WAVEfmt " + bytes(30)).decode())


def test_wrapped_or_unpadded_base64_is_normalized():
    unnormalized = encodebytes(HEADERS["png"](1) + bytes(100)).decode().rstrip("=\n")
    assert ImageBudget(enabled=True).add_image(unnormalized).base64 == build_image(padding_size=100)


@pytest.mark.parametrize(
    ("first", "later", "capacity"),
    [
        ((1,), (2000,), 100),
        ((2001,), (1,), 20),
        ((1,), (2001,), 20),
        ((1,), (1, "png", 3_500_000), 6),
    ],
)
def test_conversation_image_count_is_bounded_by_the_request_limit(first, later, capacity):
    image_budget = ImageBudget(enabled=True)
    image_budget.add_image(build_image(*first))
    for _ in range(capacity - 1):
        image_budget.add_image(build_image(*later))
    with pytest.raises(ValueError, match="images"):
        image_budget.add_image(build_image(*later))


async def test_images_are_counted_across_the_tasks_of_a_conversation(claude, support_tools):
    claude.queue_replies(ScriptedReply(calls=[("shoot", {})] * 20), "Seen.", build_call_reply("shoot"), "Not seen.")
    async with Engine(build_screenshot_tool(support_tools, build_image(2880))) as engine:
        agent = build_agent(claude, engine)
        await agent.run("Once more.", conversation=(await agent.run("Look.")).conversation)
    assert claude.raw[-1].count(b'"type":"image"') == 20
    assert claude.get_tool_results()[0][0]["text"] == "(see the image)"
    assert "count or size limit for images" in claude.get_tool_results()[-1]
