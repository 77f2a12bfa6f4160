"""Support desk tools. Amounts are integer cents, and each error message includes a hint."""

from pathlib import Path
from sqlite3 import Connection
from typing import Annotated, Any

from desk import SupportDatabase, fetch_rows
from generate import insert_row
from pydantic import Field
from records import (
    Cursor,
    Customer,
    CustomerId,
    Matches,
    Order,
    OrderId,
    OrderStatus,
    Page,
    Payment,
    Payments,
    Plan,
    Priority,
    Team,
    Ticket,
    TicketId,
    TicketStatus,
    Transfer,
)
from toolplait import Context, ToolError, tool

DATABASE = SupportDatabase(Path(__file__).parent / ".toolplait" / "desk.db")
PAGE_SIZE = 100
TRANSFER_LIMIT_CENTS = 50_000
LOOKUP_HINTS = {
    "customers": "Call search_customers with a name or an email address.",
    "orders": "Call list_orders with the customer's id.",
    "payments": "Call get_payment_history with the customer's id.",
    "tickets": "Call list_tickets with the customer's id.",
}


@tool(effect="read")
def search_customers(query: Annotated[str, Field(min_length=2, max_length=200)]) -> Matches:
    """Find up to 10 customers by name or email address. Do not use it to list a plan or a country.

    Args:
        query: A whole email address, or part of a name, such as "Jane Oak".
    """
    with DATABASE.begin_read() as db:
        search_term = query.strip().lower()
        matches = fetch_rows(
            db, "SELECT * FROM customers WHERE email = ? OR instr(lower(name), ?) ORDER BY id", search_term, search_term
        )
    return {"customers": matches[:10], "total": len(matches)}


@tool(effect="read")
def get_customer(customer_id: CustomerId) -> Customer:
    """Get one customer, with their plan and balance. Do not use it with a name or an email address."""
    with DATABASE.begin_read() as db:
        return _get_row(db, "customers", customer_id)


@tool(effect="read")
def list_customers(plan: Plan | None = None, country: str | None = None, cursor: Cursor = None) -> Page[Customer]:
    """List customers, 100 a page. Do not use it to find one person.

    Args:
        plan: Only those on this plan.
        country: Only those in this country, such as "Kenya".
    """
    return _get_page("customers", cursor, plan=plan, country=country)


@tool(effect="read")
def get_order(order_id: OrderId) -> Order:
    """Get one order. Do not use it for what was paid: that is in get_payment_history."""
    with DATABASE.begin_read() as db:
        return _get_row(db, "orders", order_id)


@tool(effect="read")
def list_orders(
    customer_id: CustomerId | None = None, status: OrderStatus | None = None, cursor: Cursor = None
) -> Page[Order]:
    """List orders, 100 a page. Do not use it when you have an order's id.

    Args:
        customer_id: Only this customer's, such as ACC-0042.
        status: Only those with this status.
    """
    return _get_page("orders", cursor, customer_id=customer_id, status=status)


@tool(effect="read")
def get_payment_history(customer_id: CustomerId) -> Payments:
    """List a customer's charges and refunds, oldest first. Do not use it for their balance."""
    with DATABASE.begin_read() as db:
        _get_row(db, "customers", customer_id)
        return {"payments": fetch_rows(db, "SELECT * FROM payments WHERE customer_id = ? ORDER BY rowid", customer_id)}


@tool(effect="read")
def get_ticket(ticket_id: TicketId) -> Ticket:
    """Get one ticket, with the customer's message. Do not use it to search."""
    with DATABASE.begin_read() as db:
        return _get_row(db, "tickets", ticket_id)


@tool(effect="read")
def list_tickets(
    customer_id: CustomerId | None = None, status: TicketStatus | None = None, cursor: Cursor = None
) -> Page[Ticket]:
    """List tickets, 100 a page. Do not use it when you have a ticket's id.

    Args:
        customer_id: Only this customer's, such as ACC-0042.
        status: Only those with this status.
    """
    return _get_page("tickets", cursor, customer_id=customer_id, status=status)


@tool(effect="idempotent")
def update_ticket(
    ticket_id: TicketId, status: TicketStatus | None = None, priority: Priority | None = None, team: Team | None = None
) -> Ticket:
    """Close, reopen, prioritize or route a ticket. Do not use it for a new problem.

    Args:
        status: The new status.
        priority: The new priority.
        team: The team that takes it over.
    """
    if not (status or priority or team):
        raise ToolError("Nothing to change. Give a status, a priority or a team.")
    with DATABASE.begin_write() as db:
        db.execute(
            "UPDATE tickets SET status = coalesce(?, status), priority = coalesce(?, priority), "
            "team = coalesce(?, team) WHERE id = ?",
            [status, priority, team, ticket_id],
        )
        return _get_row(db, "tickets", ticket_id)


@tool
def create_ticket(
    context: Context,
    customer_id: CustomerId,
    subject: Annotated[str, Field(min_length=1, max_length=200)],
    body: Annotated[str, Field(max_length=5000)] = "",
    priority: Priority = "normal",
    team: Team = "support",
) -> Ticket:
    """Open a ticket for a customer. Do not use it when one is already open for the same problem.

    Args:
        subject: One line, such as "Parcel lost".
        body: What happened, and what has been done.
        priority: How soon it needs an answer.
        team: Who should answer it.
    """

    def insert_ticket(db: Connection) -> Ticket:
        _get_row(db, "customers", customer_id)
        query = "SELECT id FROM tickets WHERE customer_id = ? AND subject = ? AND status = 'open'"
        if duplicates := fetch_rows(db, query, customer_id, subject):
            raise ToolError(
                f"{duplicates[0]['id']} is already open with that subject. Call update_ticket on it instead."
            )
        fields = {"subject": subject, "body": body, "status": "open", "priority": priority, "team": team}
        return _get_row(db, "tickets", insert_row(db, "tickets", customer_id=customer_id, **fields))

    return DATABASE.run_once(context, insert_ticket)


@tool
def refund_order(context: Context, order_id: OrderId) -> Payment:
    """Refund a delivered order in full, to the card. Do not use it for an order that has not arrived."""
    return DATABASE.run_once(context, lambda db: _close_order(db, order_id, "delivered", "refunded"))


@tool
def cancel_order(context: Context, order_id: OrderId) -> Payment:
    """Cancel an order that is still processing, and refund it. Do not use it once the order has shipped."""
    return DATABASE.run_once(context, lambda db: _close_order(db, order_id, "processing", "cancelled"))


@tool
def refund_duplicate_charge(context: Context, payment_id: str) -> Payment:
    """Refund the second charge for an order that was charged twice. Do not use it to refund the order itself.

    Args:
        payment_id: The later of the two charges, such as PAY-0042.
    """

    def refund_charge(db: Connection) -> Payment:
        charge = _get_row(db, "payments", payment_id)
        if charge["kind"] != "charge" or charge == _get_first_charge(db, charge["order_id"]):
            raise ToolError(f"{payment_id} is not a second charge. Call get_payment_history, and give the later one.")
        if refunds := fetch_rows(db, "SELECT id FROM payments WHERE refund_of = ?", payment_id):
            raise ToolError(f"{payment_id} was already refunded by {refunds[0]['id']}. Tell the customer so.")
        return _insert_refund(db, charge)

    return DATABASE.run_once(context, refund_charge)


@tool
def transfer_funds(
    context: Context,
    from_id: CustomerId,
    to_id: CustomerId,
    amount_cents: Annotated[int, Field(ge=1, le=TRANSFER_LIMIT_CENTS)],
) -> Transfer:
    """Move store credit from one customer's balance to another's. Do not use it for refunds.

    Args:
        amount_cents: In cents: 2500 is $25.
    """

    def apply_transfer(db: Connection) -> Transfer:
        if from_id == to_id:
            raise ToolError("The two accounts are the same. Give the id of the customer who gets the money as to_id.")
        payer, payee = _get_row(db, "customers", from_id), _get_row(db, "customers", to_id)
        for customer in (payer, payee):
            if customer["status"] == "frozen":
                raise ToolError(f"{customer['id']} is frozen. Call create_ticket for it, with the team billing.")
        if (balance := payer["balance_cents"]) < amount_cents:
            raise ToolError(f"{from_id} has only {balance} cents. Transfer at most that, or tell the customer.")
        update_balance = "UPDATE customers SET balance_cents = balance_cents + ? WHERE id = ?"
        db.executemany(update_balance, [(-amount_cents, from_id), (amount_cents, to_id)])
        return {
            "id": insert_row(db, "transfers", from_id=from_id, to_id=to_id, amount_cents=amount_cents),
            "amount_cents": amount_cents,
            "from_balance_cents": balance - amount_cents,
            "to_balance_cents": payee["balance_cents"] + amount_cents,
        }

    return DATABASE.run_once(context, apply_transfer)


@tool(effect="idempotent", hidden=True)
def reset_desk() -> None:
    """Put the generated data back, before an eval case. Do not offer it to a model."""
    DATABASE.reset()


def _get_row(db: Connection, table: str, row_id: str) -> Any:
    if matches := fetch_rows(db, f"SELECT * FROM {table} WHERE id = ?", row_id):
        return matches[0]
    raise ToolError(f"There is no {table.removesuffix('s')} {row_id!r}. {LOOKUP_HINTS[table]}")


def _get_page(table: str, cursor: str | None, **filters: str | None) -> Any:
    active_filters = {column: value for column, value in filters.items() if value is not None}
    with DATABASE.begin_read() as db:
        if "customer_id" in active_filters:
            _get_row(db, "customers", active_filters["customer_id"])
        last = fetch_rows(db, f"SELECT rowid FROM {table} WHERE id = ?", cursor) if cursor else [{"rowid": 0}]
        if not last:
            raise ToolError(f"{cursor!r} is not a cursor. Give the `next` of the page before, or none.")
        where = "".join(f" AND {column} = ?" for column in active_filters)
        query = f"SELECT * FROM {table} WHERE rowid > ?{where} ORDER BY rowid LIMIT {PAGE_SIZE + 1}"
        matches = fetch_rows(db, query, last[0]["rowid"], *active_filters.values())
    return {"items": matches[:PAGE_SIZE], "next": matches[PAGE_SIZE - 1]["id"] if len(matches) > PAGE_SIZE else None}


def _close_order(db: Connection, order_id: str, required_status: OrderStatus, new_status: OrderStatus) -> Payment:
    status = _get_row(db, "orders", order_id)["status"]
    if status != required_status:
        hints = {
            "processing": "Call cancel_order instead.",
            "shipped": "Call create_ticket, with the team shipping, to have it sent back.",
            "delivered": "Call refund_order instead.",
        }
        raise ToolError(f"{order_id} is {status}. {hints.get(status, 'The money has gone back; tell the customer.')}")
    db.execute("UPDATE orders SET status = ? WHERE id = ?", [new_status, order_id])
    return _insert_refund(db, _get_first_charge(db, order_id))


def _get_first_charge(db: Connection, order_id: str) -> Payment:
    return fetch_rows(db, "SELECT * FROM payments WHERE order_id = ? ORDER BY rowid LIMIT 1", order_id)[0]


def _insert_refund(db: Connection, charge: Payment) -> Payment:
    copied_fields = {name: charge[name] for name in ("customer_id", "order_id", "amount_cents")}
    return _get_row(db, "payments", insert_row(db, "payments", **copied_fields, kind="refund", refund_of=charge["id"]))
