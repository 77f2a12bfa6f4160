"""The project on disk. At scale 1 it has 1,000 tools, 100 workflows, 10 skills and 20 eval cases."""

import json
import sys
from pathlib import Path

from benchmarks.project.catalog import CatalogGenerator

_UPSTREAM = Path(__file__).resolve().parents[1] / "gateway_servers.py"
_FAN_OUT = """\
name: sum_doubles
description: Double each number below a count, and add them up.
input: {count: integer}
steps:
  doubles: {for: n in range(count), call: double_number, with: {n: =n}}
output: {total: =sum(doubles)}
"""
# Each step returns a page, like the first step, so the steps can be chained in any order.
_STEPS = (
    "    call: {tool}\n    with: {{id: ={last}.id}}\n",
    '    if: =len({last}.items) < {n}\n    call: {tool}\n    with:\n      id: =f"{{id}}-{n}"\n    else: ={last}\n',
    "    call: {tool}\n    with: {{id: =id}}\n    again: {{while: =len(result.items) > {n}, max: 5}}\n"
    "    keep: =results[-1]\n",
    "    steps:\n      sizes_{n}:\n        for: item in {last}.items if item.size > {n}\n        call: {tool}\n"
    "        with: {{id: =item.id}}\n    output:\n      id: =id\n"
    "      items: =[item for page in sizes_{n} for item in page.items]\n",
)
_PLANS = [
    {
        "task": "Double {n:number}, and then double that.",
        "steps": {
            "once": {"call": "double_number", "with": {"n": "=n"}},
            "twice": {"call": "double_number", "with": {"n": "=once"}},
        },
        "answer": '=f"It is {twice}."',
    }
]


def _generate_workflow(generator: CatalogGenerator, number: int) -> str:
    rng = generator.rng
    tools = rng.sample(generator.names, rng.randint(2, 6))
    steps = [f"  step_0:\n    call: {tools[0]}\n    with: {{id: =id}}\n"]
    for n, tool in enumerate(tools[1:], 1):
        steps.append(f"  step_{n}:\n" + rng.choice(_STEPS).format(tool=tool, last=f"step_{n - 1}", n=number + n))
    count_expression = " + ".join(f"len(step_{n}.items)" for n in range(len(tools)))
    mocks = "".join(f"      {tool}: {{id: a, items: []}}\n" for tool in tools)
    return (
        f"name: job_{number}\ndescription: {generator.generate_words(8, 20)}\ninput:\n  id: "
        f"string\nsteps:\n{''.join(steps)}"
        f"output:\n  found: ={count_expression}\ntests:\n  - input: {{id: a}}\n    mock:\n{mocks}    expect: "
        f"{{found: 0}}\n"
    )


def write_project(directory: Path, scale: int, seed: int, service_url: str) -> Path:
    """Write the project to `directory` and return its config path.

    A tenth of the tools are Python functions. The rest come from an MCP server and an OpenAPI service.
    """
    generator = CatalogGenerator(seed)
    upstream = [str(_UPSTREAM), "bare", str(directory / "listing.json")]
    cases = [
        {"input": f"Double {n}, and then double that.", "tools": ["double_number"], "answer": 4 * n}
        for n in generator.rng.sample(range(3, 10_000), 20 * scale)
    ]
    files = {
        f"tools_{scale}.py": generator.generate_python_module(100 * scale),
        "listing.json": generator.generate_mcp_listing(450 * scale),
        "api.json": generator.generate_openapi_document(450 * scale),
        "flows/sum_doubles.yaml": _FAN_OUT,
        **{f"flows/job_{n}.yaml": _generate_workflow(generator, n) for n in range(100 * scale)},
        **{
            f"skills/skill-{n}/SKILL.md": f"---\nname: skill-{n}\ndescription: {generator.generate_words(10)}\n---\n"
            + generator.generate_words(500)
            for n in range(10 * scale)
        },
        "evals.json": {"read_only": True, "cases": cases, "plans": _PLANS},
        "toolplait.yaml": {
            "python": f"tools_{scale}.py",
            "mcpServers": {"up": {"command": sys.executable, "args": upstream}},
            "openapi": {"api": {"spec": "api.json", "base_url": service_url}},
            "workflows": "flows",
            "skills": "skills",
            "evals": "evals.json",
        },
    }
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
    return directory / "toolplait.yaml"
