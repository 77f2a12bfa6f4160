"""Fail unless the demo's JSON report, the only argument, shows every task completed on the kernel backend."""

import asyncio
import json
import sys
from pathlib import Path

from toolplait import CodeMode, Engine

TASK_COUNT = 112


async def get_sandbox_status():
    code_mode = CodeMode()
    async with Engine(code_mode):
        return await code_mode.get_status()


status = asyncio.run(get_sandbox_status())
if not (status["ok"] and status["backend"] == "cpython" and "seccomp" in status["layers"]):
    sys.exit(f"Expected the cpython backend with seccomp, got {status}")

modes = json.loads(Path(sys.argv[1]).read_text())["modes"]
for mode in ("loop", "code", "auto"):
    passed_count, case_count = modes[mode]["passed"], modes[mode]["cases"]
    print(f"{mode}: {passed_count} of {case_count}")
    if not passed_count == case_count == TASK_COUNT:
        sys.exit(f"Expected {TASK_COUNT} of {TASK_COUNT} completed tasks in {mode} mode")
