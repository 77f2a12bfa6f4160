"""A warm-up program, run before the real program.

A forked process incurs a page fault on its first write to each page. The warm-up triggers those faults while the worker
is still a spare. The self-test runs the same program.
"""

from toolplait_sandbox import protocol
from toolplait_sandbox.worker.runner import ProgramRunner

_WARMUP_PROGRAM = """
import asyncio
first = await _warm_up(x=1, y="a")
total = 0
for row in first["rows"]:
    if row.id > 0:
        total = total + row["id"]
rest = await asyncio.gather(*[_warm_up(x=i) for i in range(2)])
print(f"{total}")
{"total": sum(rest) + len(first)}
"""
WARMUP_FRAMES = b"".join(
    [
        protocol.encode_start_frame(protocol.StartRequest(_WARMUP_PROGRAM, {}, ["_warm_up"], False, 100)),
        protocol.encode_frame(protocol.VALUE, 1, b'{"rows":[{"id":1,"name":"a","price":1.5}]}'),
        protocol.encode_frame(protocol.VALUE, 2, b"2"),
        protocol.encode_frame(protocol.VALUE, 3, b"3"),
        protocol.encode_start_frame(protocol.StartRequest("1 + 1", {}, [], False, 100)),
    ]
)
EXPECTED_OUTPUT_SUFFIX = b'["Print","1\\n"]\n["Done",{"total":6}]\n["Done",2]\n'


def run_warmup(runner: ProgramRunner) -> None:
    """Run the warm-up programs on `runner`, and then reset its state."""
    with runner.channel.replay_input(WARMUP_FRAMES):
        runner.serve_program()
        runner.serve_program()
    runner.reset_state()
