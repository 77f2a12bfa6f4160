"""Seeded tool definitions, as Python source, as an MCP listing and as an OpenAPI document."""

import random

_VERBS = ["get", "list", "search", "find", "count", "read", "export", "show"]
_SYLLABLES = ["ba", "ko", "ri", "ten", "mu", "sol", "vi", "dra", "pe", "lun", "ga", "thi"]
# Each field's type, as a hint and as a schema.
_TYPES = {
    "str": {"type": "string"},
    "int": {"type": "integer", "minimum": 0},
    "bool": {"type": "boolean"},
    "list[str]": {"type": "array", "items": {"type": "string"}},
    'Literal["open", "closed"]': {"enum": ["open", "closed"]},
}
_TIMED_FUNCTIONS = '''\
from typing import Literal

from pydantic import BaseModel
from toolplait import tool


class Item(BaseModel):
    id: str
    size: int


class Page(BaseModel):
    id: str
    items: list[Item]


@tool(effect="read")
async def double_number(n: int) -> int:
    """Double a number."""
    return 2 * n


@tool(effect="read")
async def list_rows(count: int) -> list[dict]:
    """List some rows."""
    return [{"id": n, "name": f"row {n}", "tags": ["a", "b"]} for n in range(count)]


@tool
async def save_rows(rows: list[dict]) -> int:
    """Save some rows."""
    return len(rows)
'''


class CatalogGenerator:
    """A generator of read-only tools that accept `id` and optional fields. `names` lists the tools generated so far."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.names: list[str] = []

    def generate_words(self, min_count: int, max_count: int | None = None) -> str:
        count = self.rng.randint(min_count, max_count or min_count)
        return " ".join("".join(self.rng.choices(_SYLLABLES, k=3)) for _ in range(count))

    def _generate_name(self, prefix: str = "") -> str:
        self.names.append(f"{prefix}{self.rng.choice(_VERBS)}_{self.generate_words(1)}_{len(self.names)}")
        return self.names[-1]

    def _generate_fields(self) -> dict[str, str]:
        return {word: self.rng.choice(list(_TYPES)) for word in self.generate_words(0, 5).split()}

    def _generate_properties(self) -> dict[str, dict]:
        fields = {"id": "str", **self._generate_fields()}
        return {name: _TYPES[hint] | {"description": self.generate_words(3, 10)} for name, hint in fields.items()}

    def generate_python_module(self, count: int) -> str:
        functions = [_TIMED_FUNCTIONS]
        for _ in range(count):
            fields = self._generate_fields()
            optional = "".join(f", {name}: {hint} | None = None" for name, hint in fields.items())
            described = "".join(f"        {name}: {self.generate_words(3, 10)}\n" for name in ("id", *fields))
            functions.append(
                f'@tool(effect="read")\nasync def {self._generate_name()}(id: str{optional}) -> Page:\n'
                f'    """{self.generate_words(8, 40)}.\n\n    Args:\n{described}    """\n    return Page(id=id, '
                f"items=[])\n"
            )
        return "\n\n".join(functions)

    def generate_mcp_listing(self, count: int) -> list[dict]:
        return [
            {
                "name": self._generate_name("up_"),
                "description": self.generate_words(8, 40),
                "inputSchema": {"type": "object", "properties": self._generate_properties(), "required": ["id"]},
                "annotations": {"readOnlyHint": True},
            }
            for _ in range(count)
        ]

    def generate_openapi_document(self, count: int) -> dict:
        paths = {}
        for name in ("api_echo", *(self._generate_name("api_") for _ in range(count))):
            parameters = [
                {"name": field, "in": "path" if field == "id" else "query", "required": field == "id", "schema": schema}
                for field, schema in self._generate_properties().items()
            ]
            operation = {"operationId": name, "summary": self.generate_words(8, 40), "parameters": parameters}
            paths[f"/{name}/{{id}}"] = {"get": operation}
        return {"openapi": "3.1.0", "info": {"title": "api", "version": "1"}, "paths": paths}
