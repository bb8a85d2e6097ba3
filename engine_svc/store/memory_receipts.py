"""The receipts that make a tool's write to memory take effect once.

A pod sends a write again until it is answered, so an engine that froze may wake up with a copy long after
later writes. The first copy leaves a receipt, which stays for as long as its execution does.
"""

from engine_svc.store.database import Conflict, Database, Statement, required, statement
from engine_svc.store.mapping import Record, find
from engine_svc.store.records import Execution


class ExecutionDeleted(Exception):
    """The tool has outlived its session or its user, and must not bring the user back."""


class Receipt(Record):
    table = "memory_receipts"
    execution_id: str
    write_id: str
    memory_id: str = ""
    deleted: int = 0

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.execution_id,)

    def set_memory_id(self, slot: str) -> Statement:
        """Follows a save, since a memory that is replaced keeps its id."""
        return statement(
            "UPDATE memory_receipts "
            "SET memory_id = COALESCE((SELECT id FROM memories WHERE slot = :slot), '') "
            "WHERE execution_id = :execution_id AND write_id = :write_id",
            slot=slot,
            execution_id=self.execution_id,
            write_id=self.write_id,
        ).touching(self.execution_id)


async def write_once(db: Database, receipt: Receipt, *statements: Statement) -> bool:
    """Whether the write has taken effect, now or before. False if one of `statements` is unmet."""
    sql = f"UPDATE executions SET epoch = epoch WHERE id = :id AND {Execution.visible_if}"
    fence = required(sql, id=receipt.execution_id)
    fence, first = fence.touching(receipt.execution_id), receipt.insert()
    try:
        await db.write(fence, first, *statements)
    except Conflict as conflict:
        if conflict.unmet is fence:
            raise ExecutionDeleted from None
        return conflict.unmet is first
    return True


async def read(db: Database, receipt: Receipt) -> Receipt:
    """What the copy that took effect left; an empty one if none did."""
    found = await find(db, Receipt, execution_id=receipt.execution_id, write_id=receipt.write_id)
    return found or Receipt(receipt.execution_id, receipt.write_id)
