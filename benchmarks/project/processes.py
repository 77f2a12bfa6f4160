"""Creation of the project at both scales, and timing of processes that run on it."""

import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.project.files import write_project

TOOLPLAIT = str(Path(sys.executable).with_name("toolplait"))
TOKEN = "benchmark-token-on-loopback"
SCALES = (1, 10)


@contextmanager
def create_projects() -> Iterator[list[Path]]:
    """Yield a config path for each scale. Each run uses a new seed, to prevent overfitting; `SEED` sets a fixed one."""
    seed = int(os.environ.get("SEED") or random.randrange(10**6))
    print(f"The project has 1,000 tools, 100 workflows, 10 skills and 20 cases at 1x. SEED={seed}\n", flush=True)
    serve = [sys.executable, Path(__file__).with_name("service.py")]
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as service,
    ):
        try:
            os.environ.update(
                TOOLPLAIT_TOKEN=TOKEN,
                TOOLPLAIT_OPERATOR_TOKEN=f"{TOKEN}-operator",
                TOOLPLAIT_SKILL_APPROVALS=f"{directory}/approvals",
            )
            url = service.stdout.readline().strip()
            configs = [write_project(Path(directory) / str(scale), scale, seed, url) for scale in SCALES]
            for config in configs:
                time_process(TOOLPLAIT, "-c", config, "skills", "approve", "--yes", repeats=1)
            yield configs
        finally:
            service.terminate()


def time_process(*command: str | Path, repeats: int = 3, findings: bool = False) -> tuple[float, float]:
    """Return the median seconds and peak megabytes of `command`, which must exit with 0, or with 1 if `findings` is
    true.
    """
    stopwatch = [sys.executable, Path(__file__).with_name("stopwatch.py")]
    timings = []
    for _ in range(repeats):
        process = subprocess.run([*stopwatch, *command], capture_output=True, text=True, check=False)
        assert process.returncode == 0, process.stderr
        status, seconds, megabytes = map(float, process.stdout.split())
        assert status in (0, int(findings)), (command, process.stderr)
        timings.append(seconds)
    return statistics.median(timings), megabytes
