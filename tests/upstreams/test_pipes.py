"""Tests that `LinePipe` preserves lines regardless of read boundaries."""

import os
import random

import anyio
import pytest
from toolplait.transport.line_pipe import LinePipe

LIMIT = 200_000


def generate_test_lines(seed):
    rng = random.Random(seed)
    sizes = [rng.choice([1, 300, 65_535, 65_536, LIMIT, LIMIT + 1, 1_500_000]) for _ in range(20)]
    lines = [rng.randbytes(size).replace(b"\n", b" ") for size in sizes]
    return lines, [line if len(line) <= LIMIT else (line[:256], line[-256:]) for line in lines]


def create_reader(descriptor, received_lines, ended):
    return LinePipe(
        descriptor,
        None,
        LIMIT,
        received_lines.append,
        lambda *prefix_and_suffix: received_lines.append(prefix_and_suffix),
        ended.set,
    )


@pytest.mark.parametrize("seed", range(3))
async def test_pipe_preserves_lines_and_reports_prefix_and_suffix_of_oversized_lines(seed):
    (lines, expected), received_lines, ended = generate_test_lines(seed), [], anyio.Event()
    (idle_read_end, idle_write_end), (read_end, write_end) = os.pipe(), os.pipe()
    writer = LinePipe(idle_read_end, write_end, LIMIT, print, print, lambda: None)
    create_reader(read_end, received_lines, ended)
    for line in lines:
        writer.write_line(line)
    await writer.wait_until_drained()
    writer.close()
    os.close(idle_write_end)
    await ended.wait()
    assert received_lines == expected
    with pytest.raises(BrokenPipeError):
        writer.write_line(b"late")


async def test_regular_file_is_read_to_last_line_without_trailing_newline(tmp_path):
    (lines, expected), received_lines, ended = generate_test_lines(9), [], anyio.Event()
    (tmp_path / "input").write_bytes(b"\n".join(lines))
    create_reader(os.open(tmp_path / "input", os.O_RDONLY), received_lines, ended)
    await ended.wait()
    assert received_lines == expected
