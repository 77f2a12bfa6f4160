"""A FastAPI app that embeds toolplait, with custom tools, custom authentication, an approval and tracing."""

import os
from typing import Annotated

from fastapi import Depends, FastAPI, Header, HTTPException, Request
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from pydantic import Field
from toolplait import Caller, Engine, HTTPApp, ToolError, tool

BALANCES = {"A-1": 5000}
# Replace this with your application's sessions.
USERS = {os.environ["CLERK_TOKEN"]: "clerk", os.environ["MANAGER_TOKEN"]: "manager"}


@tool(effect="read")
async def get_balance(account: str) -> int:
    """An account's balance in cents."""
    if account not in BALANCES:
        raise ToolError(f"No account {account!r}. An id looks like A-1.")
    return BALANCES[account]


@tool(approve=True)
async def grant_credit(account: str, cents: Annotated[int, Field(gt=0, le=100_000)]) -> int:
    """Add a goodwill credit, once a manager has approved it. Returns the new balance."""
    BALANCES[account] = await get_balance(account) + cents
    return BALANCES[account]


async def get_caller(request: Request) -> Caller | None:
    user = USERS.get(request.headers.get("authorization", "").removeprefix("Bearer "))
    return Caller(user) if user else None


def require_manager(authorization: Annotated[str, Header()] = "") -> None:
    if USERS.get(authorization.removeprefix("Bearer ")) != "manager":
        raise HTTPException(403, "Only a manager may do this.")


provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
trace.set_tracer_provider(provider)

engine = Engine(get_balance, grant_credit, store=".toolplait/store.db")
tools = HTTPApp(engine, auth=get_caller)
api = FastAPI(lifespan=tools.lifespan)
api.mount("/toolplait", tools)


@api.get("/inbox", dependencies=[Depends(require_manager)])
async def inbox():
    approvals = await engine.store.approvals.pending()
    return [
        {**approval.arguments, "run": approval.run_id, "from": approval.caller, "tool": approval.tool}
        for approval in approvals
    ]


@api.post("/inbox/{run_id}", dependencies=[Depends(require_manager)])
async def decide(run_id: str, approve: bool):
    approvals = await engine.store.approvals.pending(run_id)
    if not approvals:
        raise HTTPException(404, "Nothing is waiting under this id.")
    await engine.answer(approvals[0], approve)
    return (await engine.resume(run_id)).to_dict()
