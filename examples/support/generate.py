"""The support desk's tables and generated customer data. The same seed always produces the same rows."""

import sqlite3
from datetime import date, timedelta
from itertools import product
from random import Random

TABLES = [
    """customers (id TEXT PRIMARY KEY, name TEXT, email TEXT UNIQUE, plan TEXT, country TEXT, status TEXT,
        balance_cents INTEGER CHECK (balance_cents >= 0))""",
    """orders (id TEXT PRIMARY KEY, customer_id TEXT REFERENCES customers, item TEXT, total_cents INTEGER,
        status TEXT, placed_on TEXT, days_late INTEGER)""",
    """payments (id TEXT PRIMARY KEY, customer_id TEXT REFERENCES customers, order_id TEXT REFERENCES orders,
        kind TEXT, amount_cents INTEGER CHECK (amount_cents > 0), refund_of TEXT UNIQUE REFERENCES payments)""",
    """tickets (id TEXT PRIMARY KEY, customer_id TEXT REFERENCES customers, order_id TEXT REFERENCES orders,
        subject TEXT, body TEXT, status TEXT, priority TEXT, team TEXT)""",
    """transfers (id TEXT PRIMARY KEY, from_id TEXT REFERENCES customers, to_id TEXT REFERENCES customers,
        amount_cents INTEGER CHECK (amount_cents > 0))""",
    "requests (key TEXT PRIMARY KEY, request TEXT, result TEXT)",
]
INDEXES = [("orders", "customer_id"), ("payments", "customer_id"), ("payments", "order_id"), ("tickets", "customer_id")]

FIRST_NAMES = """Ada Bao Cleo Dev Edda Femi Gus Hana Ivo Jane Kofi Lena Milo Nia Omar Pia Quinn Rosa Sven Tara Uma
    Vik Wren Yuki Zane"""
LAST_NAMES = """Alder Birch Cedar Dogwood Elm Fir Ginkgo Hazel Ironwood Juniper Kapok Larch Maple Nutmeg Oak Poplar
    Rowan Spruce Teak Willow"""
COUNTRIES = ["Brazil", "Canada", "Germany", "India", "Japan", "Kenya"]
ITEMS = ["kettle", "desk lamp", "backpack", "headphones", "keyboard", "tent", "blender", "monitor", "bicycle pump"]
COMPLAINTS = {
    "broken": ["The {} arrived cracked, and I would like my money back.", "My {} was broken when I opened the box."],
    "late": ["The {} came days after you promised it.", "Why did my {} take so long? It was a present."],
    "twice": ["My card shows two charges for one {}.", "I think that I paid twice for the {}."],
    "unwanted": ["I changed my mind about the {}. Please do not send it.", "I ordered the {} by mistake."],
    "unsafe": ["The {} gave off smoke this morning.", "There were sparks from the {}. Is it safe?"],
    "thanks": ["Thanks, the {} works now. Nothing more to do.", "All sorted with the {}, thanks for your help."],
}


def populate_database(db: sqlite3.Connection, seed: int = 7) -> None:
    """Create the tables in an empty database, with 500 customers and their orders, payments and tickets."""
    for table in TABLES:
        db.execute(f"CREATE TABLE {table}")
    for table, column in INDEXES:
        db.execute(f"CREATE INDEX {table}_by_{column} ON {table} ({column})")
    random = Random(seed)
    customer_names = list(product(FIRST_NAMES.split(), LAST_NAMES.split()))
    random.shuffle(customer_names)
    for first, last in customer_names:
        customer_id = insert_row(
            db,
            "customers",
            name=f"{first} {last}",
            email=f"{first}.{last}@example.com".lower(),
            plan=random.choices(["free", "plus", "business"], [6, 3, 1])[0],
            country=random.choice(COUNTRIES),
            status="frozen" if random.random() < 0.04 else "active",
            balance_cents=random.randrange(30_000),
        )
        for _ in range(random.choice([1, 2, 2, 3, 3, 4, 5, 9])):
            _add_order(db, random, customer_id)


def insert_row(db: sqlite3.Connection, table: str, **row: object) -> str:
    """Insert `row` with the next id of `table`, and return the id."""
    prefix = {"customers": "ACC", "orders": "ORD", "payments": "PAY", "tickets": "TCK", "transfers": "TRF"}[table]
    (last,) = db.execute(f"SELECT coalesce(max(rowid), 0) FROM {table}").fetchone()
    row = {"id": f"{prefix}-{last + 1:04}", **row}
    db.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", list(row.values()))
    return str(row["id"])


def _add_order(db: sqlite3.Connection, random: Random, customer_id: str) -> None:
    item, total = random.choice(ITEMS), random.randrange(900, 24_000)
    status = random.choices(["delivered", "shipped", "processing"], [8, 1, 1])[0]
    days_late = random.randint(1, 14) if status == "delivered" and random.random() < 0.3 else 0
    placed_on = date(2026, 1, 1) + timedelta(days=random.randrange(330))
    order_id = insert_row(
        db,
        "orders",
        customer_id=customer_id,
        item=item,
        total_cents=total,
        status=status,
        placed_on=placed_on.isoformat(),
        days_late=days_late,
    )
    charges = 2 if random.random() < 0.04 else 1
    for _ in range(charges):
        insert_row(db, "payments", customer_id=customer_id, order_id=order_id, kind="charge", amount_cents=total)
    if random.random() < 0.25:
        by_status = {"processing": ["unwanted"], "shipped": ["unwanted"], "delivered": ["broken", "unsafe", "thanks"]}
        topic = "twice" if charges == 2 else "late" if days_late else random.choice(by_status[status])
        insert_row(
            db,
            "tickets",
            customer_id=customer_id,
            order_id=order_id,
            subject=f"About my {item}",
            body=random.choice(COMPLAINTS[topic]).format(item),
            status="open" if random.random() < 0.6 else "closed",
            priority="normal",
            team="support",
        )
