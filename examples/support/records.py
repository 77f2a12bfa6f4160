"""Parameter and result types of the tools. `toolplait check` validates workflows against them."""

from typing import Annotated, Literal, TypedDict

from pydantic import Field

CustomerId = Annotated[str, Field(description="A customer's id, such as ACC-0042.")]
OrderId = Annotated[str, Field(description="An order's id, such as ORD-0042.")]
TicketId = Annotated[str, Field(description="A ticket's id, such as TCK-0042.")]
Cursor = Annotated[str | None, Field(description="The `next` of the page before.")]

Plan = Literal["free", "plus", "business"]
OrderStatus = Literal["processing", "shipped", "delivered", "cancelled", "refunded"]
TicketStatus = Literal["open", "closed"]
Priority = Literal["normal", "high", "urgent"]
Team = Literal["support", "billing", "shipping", "safety"]


class Page[T](TypedDict):
    items: list[T]
    next: str | None


class Customer(TypedDict):
    id: str
    name: str
    email: str
    plan: Plan
    country: str
    status: Literal["active", "frozen"]
    balance_cents: int


class Matches(TypedDict):
    customers: list[Customer]
    total: int


class Order(TypedDict):
    id: str
    customer_id: str
    item: str
    total_cents: int
    status: OrderStatus
    placed_on: str
    days_late: int


class Payment(TypedDict):
    id: str
    customer_id: str
    order_id: str
    kind: Literal["charge", "refund"]
    amount_cents: int
    refund_of: str | None


class Payments(TypedDict):
    payments: list[Payment]


class Ticket(TypedDict):
    id: str
    customer_id: str
    order_id: str | None
    subject: str
    body: str
    status: TicketStatus
    priority: Priority
    team: Team


class Transfer(TypedDict):
    id: str
    amount_cents: int
    from_balance_cents: int
    to_balance_cents: int
