"""Run every benchmark, or those named in the arguments, each in a separate process."""

import os
import platform
import subprocess
import sys

BENCHMARKS = (
    "workflows", "journal", "code_mode", "agent_loop", "search", "gateway", "load", "distill", "dashboard", "workers",
    "interfaces", "commands", "fast_paths",
)  # fmt: skip

print(f"{platform.platform()}, {os.cpu_count()} cores, CPython {platform.python_version()}")
failed = []
for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n## {name}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
        failed.append(name)
sys.exit(f"Failed benchmarks: {', '.join(failed)}" if failed else 0)
