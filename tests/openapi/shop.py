"""A FastAPI service whose generated OpenAPI document the tests import."""

from typing import Annotated, Literal

from fastapi import Cookie, Depends, FastAPI, Form, Header, HTTPException, Query, Response, UploadFile
from fastapi.security import APIKeyHeader
from pydantic import BaseModel, Field

KEY = "shop-key-0042"


class Item(BaseModel):
    name: str
    price: float = Field(gt=0)
    note: str | None = "none"


class Category(BaseModel):
    name: str
    children: list[Category] = []


def build_app(handled_requests, protect_document=False):
    def require_api_key(key: Annotated[str, Depends(APIKeyHeader(name="X-Key"))]):
        if key != KEY:
            raise HTTPException(401, f"Unknown key {key}")

    # Dependencies passed to the constructor also apply to /openapi.json; those added later do not.
    dependencies = [Depends(require_api_key)]
    app = FastAPI(
        dependencies=dependencies if protect_document else None, generate_unique_id_function=lambda route: route.name
    )
    app.router.dependencies = dependencies

    @app.get("/items/everything", tags=["admin"])
    def everything():
        handled_requests.append("everything")

    @app.get("/items/{id}/secret", tags=["admin"])
    def secret(id: str):
        handled_requests.append("secret")

    @app.get("/items/{id}/unlisted", include_in_schema=False)
    def unlisted(id: str):
        handled_requests.append("unlisted")

    @app.get("/items/{id}")
    def get_item(
        id: str,
        tags: Annotated[list[str], Query()] = [],  # noqa: B006
        order: Literal["up", "down"] | None = None,
        x_trace: Annotated[str | None, Header()] = None,
        theme: Annotated[str | None, Cookie()] = None,
    ):
        """Look up one item."""
        return {"id": id, "tags": tags, "order": order, "trace": x_trace, "theme": theme}

    @app.post("/items", status_code=201)
    def create_item(item: Item, dry: bool = False) -> Item:
        handled_requests.append(f"create dry={dry}")
        return item

    @app.put("/items/{name}")
    def rename_item(name: str, item: Item):
        return [name, item.name]

    @app.delete("/items/{id}", status_code=204)
    def delete_item(id: int):
        if id == 404:
            raise HTTPException(404, "No such item.")

    @app.post("/categories")
    def create_category(category: Category) -> Category:
        return category

    @app.post("/login")
    def login(user: Annotated[str, Form()], roles: Annotated[list[str], Form()]):
        return {"user": user, "roles": roles}

    @app.post("/photos")
    async def upload(photo: UploadFile, extras: list[UploadFile] | None = None, caption: Annotated[str, Form()] = ""):
        files = [[file.filename, file.content_type, (await file.read()).hex()] for file in (photo, *(extras or ()))]
        return {"files": files, "caption": caption}

    @app.post("/charges")
    def charge(status: int, times: int = 1, retry_after: str | None = None):
        handled_requests.append("charge")
        if len(handled_requests) > times:
            return "charged"
        return Response("Trouble.", status, {"Retry-After": retry_after} if retry_after else {})

    return app
