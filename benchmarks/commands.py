"""The process time of each command, at the default project size and at ten times that size."""

import sys

from toolplait.cli.output import print_table

from benchmarks.project.processes import TOOLPLAIT, create_projects, time_process
from benchmarks.timing import format_duration, print_comparison

# In this order, since `distill` and `runs` read what `eval` and `bench` have recorded.
COMMANDS = (
    ["serve"],
    ["tools", "--json"],
    ["tools", "export bakori"],
    ["check"],
    ["test"],
    ["graph", "job_1"],
    ["schema"],
    ["lint"],
    ["skills"],
    ["doctor"],
    ["agent", "--quiet", "Double 7, and then double that."],
    ["eval"],
    ["bench", "--no-sweeps"],
    ["distill"],
    ["runs"],
    ["pin"],
)


def main() -> None:
    help_seconds, _ = time_process(TOOLPLAIT, "--help", repeats=9)
    import_seconds, _ = time_process(sys.executable, "-c", "import mcp", repeats=9)
    print_comparison([("toolplait --help", help_seconds, "import mcp", import_seconds, 2)])
    print("\n`serve` starts on stdio and finds its input closed. The model is the scripted model.")
    rows = []
    with create_projects() as configs:
        for arguments in COMMANDS:
            (small_seconds, small_memory), (large_seconds, large_memory) = (
                time_process(TOOLPLAIT, "-c", config, *arguments, findings=arguments == ["lint"]) for config in configs
            )
            memory = (f"{small_memory:.0f} MB", f"{large_memory:.0f} MB")
            rows.append(
                [
                    " ".join(arguments)[:24],
                    format_duration(small_seconds),
                    format_duration(large_seconds),
                    f"{large_seconds / small_seconds:.1f}x",
                    *memory,
                ]
            )
    print_table(("command", "1x", "10x", "growth", "memory 1x", "memory 10x"), rows)


if __name__ == "__main__":
    main()
