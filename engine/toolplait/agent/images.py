"""Validation of images for a model. One rejected image would fail every later request of its conversation."""

import struct
from base64 import b64decode, b64encode
from collections.abc import Callable
from struct import unpack_from

from toolplait.agent.model import EncodedImage

# The strictest provider limits, which are Anthropic's. Sizes are base64 lengths.
_MAX_IMAGE_BYTES = 5 * 1024 * 1024
_MAX_DIMENSION = 8000
# A request contains all images of its conversation, and is limited to 32 MB.
_MAX_IMAGE_COUNT = 100
_MAX_TOTAL_BYTES = 24 * 1024 * 1024
# Above this image count, a lower dimension limit applies to every image.
_MANY_IMAGES_THRESHOLD = 20
_MAX_DIMENSION_WITH_MANY_IMAGES = 2000

_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class ImageBudget:
    """Tracks the count and size of one conversation's images against the provider limits."""

    def __init__(self, *, enabled: bool) -> None:
        self._enabled = enabled
        self._count = self._bytes = self._max_dimension = 0

    def add_image(self, data: str) -> EncodedImage:
        """Validate the base64 image in `data`, add the image to the totals, and return an `EncodedImage`.

        Raises:
            ValueError: If the image cannot be sent. The message is written for the model.
        """
        # Detect the media type from the data, since providers reject an incorrectly declared type.
        image_format = next(
            (image_format for prefix, image_format in _FORMATS.items() if data.startswith(prefix)), None
        )
        if image_format is None:
            raise ValueError("only PNG, JPEG, GIF and WebP images can be shown")
        if not self._enabled:
            raise ValueError("this model is shown no images")
        if len(data) > _MAX_IMAGE_BYTES:
            raise ValueError("it is over 5 MiB")
        media_type, read_dimensions = image_format
        try:
            content = b64decode(data + "==")
            dimension = max(read_dimensions(content))
        except ValueError, struct.error:
            raise ValueError("the data is corrupt, or not an image") from None
        self._reserve_capacity(len(data), dimension)
        # Re-encode, since some servers send base64 with line breaks or without padding.
        return EncodedImage(media_type, b64encode(content).decode())

    def _reserve_capacity(self, size: int, dimension: int) -> None:
        if dimension > _MAX_DIMENSION:
            raise ValueError(f"its width or height exceeds {_MAX_DIMENSION:,} pixels; request a cropped image")
        max_count = (
            _MANY_IMAGES_THRESHOLD if self._max_dimension > _MAX_DIMENSION_WITH_MANY_IMAGES else _MAX_IMAGE_COUNT
        )
        if self._count >= max_count or self._bytes + size > _MAX_TOTAL_BYTES:
            raise ValueError("this conversation has reached its count or size limit for images")
        if self._count >= _MANY_IMAGES_THRESHOLD and dimension > _MAX_DIMENSION_WITH_MANY_IMAGES:
            raise ValueError(
                f"past {_MANY_IMAGES_THRESHOLD} images, each can be at most {_MAX_DIMENSION_WITH_MANY_IMAGES:,} "
                f"pixels long"
            )
        self._count += 1
        self._bytes += size
        self._max_dimension = max(self._max_dimension, dimension)


def _read_jpeg_dimensions(content: bytes) -> tuple[int, ...]:
    offset = 2
    while True:
        marker, length = unpack_from(">xBH", content, offset)
        if marker in _JPEG_FRAME_MARKERS:
            return unpack_from(">HH", content, offset + 5)
        offset += 1 if marker == 0xFF else 2 + length


def _read_webp_dimensions(content: bytes) -> tuple[int, ...]:
    match content[8:16]:
        case b"WEBPVP8 ":
            return tuple(dimension & 0x3FFF for dimension in unpack_from("<HH", content, 26))
        case b"WEBPVP8L":
            (bits,) = unpack_from("<I", content, 21)
            return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
        case b"WEBPVP8X":
            return tuple(int.from_bytes(dimension, "little") + 1 for dimension in unpack_from("3s3s", content, 24))
    raise ValueError("the RIFF file is not a WebP image")


# Maps a base64 prefix to the media type and the function that reads the width and height.
_FORMATS: dict[str, tuple[str, Callable[[bytes], tuple[int, ...]]]] = {
    "iVBORw0KGg": ("image/png", lambda content: unpack_from(">II", content, 16)),
    "/9j/": ("image/jpeg", _read_jpeg_dimensions),
    "R0lGOD": ("image/gif", lambda content: unpack_from("<HH", content, 6)),
    "UklGR": ("image/webp", _read_webp_dimensions),
}
