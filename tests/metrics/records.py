"""Helpers that modify the timestamps and latencies of recorded runs."""

from toolplait.store.database import TransactionMode


async def execute_statements(engine, *statements):
    engine.store.flush_records()
    await engine.store.database.run_operation(
        lambda writer: [writer.execute_statement(statement) for statement in statements], TransactionMode.WRITE
    )


async def backdate_runs(engine, seconds):
    runs = f"UPDATE runs SET started = started - {seconds}, ended = ended - {seconds}"
    await execute_statements(engine, runs, f"UPDATE calls SET started = started - {seconds}")
