"""Receipts, which make a tool's write to memory take effect exactly once.

A pod resends a write until it is answered, so an engine that froze may wake up with a copy long after later
writes. The first copy leaves a receipt, which stays for as long as its execution does.
"""

from engine_svc.store.database import Conflict, Database, Statement, required, statement
from engine_svc.store.mapping import Record, find
from engine_svc.store.records import Execution


class ExecutionDeleted(Exception):
    """The tool's execution has been deleted.

    Its write is rejected, so that no deleted user's data returns.
    """


class Receipt(Record):
    """Records that one write to memory took effect, and its result: a memory's id, or a count of deletes."""

    table = "memory_receipts"
    execution_id: str
    write_id: str
    memory_id: str = ""
    deleted: int = 0

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.execution_id,)

    def set_memory_id(self, upsert_key: str) -> Statement:
        """Return the statement that copies the id of the memory with this upsert key into the receipt.

        The statement must follow the save, because a save that replaces a memory keeps the old id.
        """
        return statement(
            "UPDATE memory_receipts "
            "SET memory_id = COALESCE((SELECT id FROM memories WHERE slot = :slot), '') "
            "WHERE execution_id = :execution_id AND write_id = :write_id",
            slot=upsert_key,
            execution_id=self.execution_id,
            write_id=self.write_id,
        ).touching(self.execution_id)


async def write_once(db: Database, receipt: Receipt, *statements: Statement) -> bool:
    """Commit `statements` with their receipt, unless the receipt already exists.

    Return True if the write took effect, in this call or an earlier one, and False if one of `statements`
    conflicts. Raises `ExecutionDeleted` if the execution is gone.
    """
    sql = f"UPDATE executions SET epoch = epoch WHERE id = :id AND {Execution.visible_if}"
    fence = required(sql, id=receipt.execution_id)
    fence, insert_receipt = fence.touching(receipt.execution_id), receipt.insert()
    try:
        await db.write(fence, insert_receipt, *statements)
    except Conflict as conflict:
        if conflict.unmet is fence:
            raise ExecutionDeleted from None
        return conflict.unmet is insert_receipt
    return True


async def read(db: Database, receipt: Receipt) -> Receipt:
    """Read the stored receipt of the same write. If no copy of it took effect, return an empty receipt."""
    found = await find(db, Receipt, execution_id=receipt.execution_id, write_id=receipt.write_id)
    return found or Receipt(receipt.execution_id, receipt.write_id)
