"""Allow-lists and budgets. What has been spent is read from the record, so a replay adds nothing."""

import asyncio
from collections.abc import Collection
from typing import NoReturn

from agentengine._internal import money
from engine_svc.policies.document import PolicyType
from engine_svc.policies.rules import Rules
from engine_svc.policies.screening import denial
from engine_svc.store import reads, usage_totals
from engine_svc.store.database import Database
from engine_svc.store.records import Activity, Detail, Execution, PolicyMatch, now

_DAILY_COST: PolicyType = "MAX_COST_PER_USER_PER_DAY"


def refuse(policy: PolicyType, problem: str, record: list[PolicyMatch]) -> NoReturn:
    record.append(PolicyMatch(policy, "block"))
    raise denial(f"The project's policy {policy} {problem}")


class Budgets:
    def __init__(
        self,
        db: Database,
        rules: Rules,
        execution: Execution,
        recorded: Collection[Activity],
        earlier_tokens: int,
    ) -> None:
        self._db, self._limits, self._execution = db, rules.limits, execution
        # A turn that names no user has nobody's day to count towards.
        self._daily_cost = rules.cost_limits.get(_DAILY_COST) if execution.user_id else None
        self._earlier_tokens = earlier_tokens
        self._model_calls = execution.forgotten_calls + sum(each.kind == "model" for each in recorded)
        self._tool_calls = {each.path for each in recorded if each.is_tool_call and each.started_at}
        self._hosted_calls = 0
        self._tools_in_flight: set[asyncio.Task[object]] = set()

    @classmethod
    async def open(
        cls, db: Database, rules: Rules, execution: Execution, recorded: Collection[Activity]
    ) -> "Budgets":
        """`execution` is its owner's own copy, whose tokens go on growing."""
        earlier = 0
        if "MAX_TOKENS_PER_SESSION" in rules.limits:
            earlier = await reads.tokens_of_other_turns(db, execution)
        return cls(db, rules, execution, recorded, earlier)

    async def admit_model_call(self, record: list[PolicyMatch]) -> None:
        """Count a call that is about to be sent, or raise `TurnError`."""
        # This comes first, so that no parallel call runs between the checks below and the count.
        await self._check_daily_cost(record)
        tokens = self._execution.input_tokens + self._execution.output_tokens
        self._check("MAX_LLM_CALLS_PER_EXECUTION", self._model_calls, "model calls", record)
        self._check("MAX_TOKENS_PER_EXECUTION", tokens, "tokens", record)
        self._check("MAX_TOKENS_PER_SESSION", self._earlier_tokens + tokens, "tokens", record)
        self.check_duration(record)
        self._model_calls += 1

    async def _check_daily_cost(self, record: list[PolicyMatch]) -> None:
        """The store is asked each time, since the user's other turns may be running on any engine."""
        if (limit := self._daily_cost) is None:
            return
        if (spent := await usage_totals.cost_today(self._db, self._execution.user_id)) >= limit:
            problem = f"allows a user {money.text(limit)} a day, with {money.text(spent)} spent."
            refuse(_DAILY_COST, f"{problem} Try again after midnight UTC, or raise it.", record)

    def check_priced(self, model: str, call: Detail) -> None:
        """A response that has no price is refused under a cap, which it would otherwise get around."""
        if self._daily_cost is None or call.cost is not None:
            return
        fix = "Add it to `prices` in the policies, and start a new turn."
        if not any(call.usage or ()):
            fix = "Its provider counted no tokens. Have it report usage, or give the model a price of 0."
        refuse(
            _DAILY_COST, f"cannot count a call of model {model!r}, which has no price. {fix}", call.matches
        )

    async def admit_tool_call(self, call: Activity, record: list[PolicyMatch]) -> None:
        """The same, from the task that sees the call through."""
        if call.status == "pending" and call.path not in self._tool_calls:
            try:
                self.check_tool_calls(record)
                self.check_duration(record)
            except Exception:
                # Failing the turn now would stop calls that are within the budget and not yet claimed.
                if self._tools_in_flight:
                    await asyncio.wait(self._tools_in_flight)
                raise
            self._tool_calls.add(call.path)
        task = asyncio.current_task()
        assert task
        self._tools_in_flight.add(task)
        task.add_done_callback(self._tools_in_flight.discard)

    @property
    def _tool_call_count(self) -> int:
        return len(self._tool_calls) + self._hosted_calls

    def tool_calls_left(self) -> int | None:
        limit = self._limits.get("MAX_TOOL_CALLS_PER_EXECUTION")
        return None if limit is None else max(0, limit - self._tool_call_count)

    def count_hosted_calls(self, count: int, record: list[PolicyMatch]) -> None:
        """Count calls that a provider has run. Raises `TurnError` if it has run more than it was allowed."""
        self._hosted_calls += max(0, count - 1)
        if count:
            self.check_tool_calls(record)
            self._hosted_calls += 1

    def check_tool_calls(self, record: list[PolicyMatch]) -> None:
        self._check("MAX_TOOL_CALLS_PER_EXECUTION", self._tool_call_count, "tool calls", record)

    def check_duration(self, record: list[PolicyMatch]) -> None:
        working = now() - self._execution.created_at - self._execution.idle
        self._check("MAX_EXECUTION_DURATION_MS", working // 1000, "ms", record)

    def _check(self, policy: PolicyType, spent: int, unit: str, record: list[PolicyMatch]) -> None:
        limit = self._limits.get(policy)
        if limit is not None and spent >= limit:
            advice = "Start a new session" if policy == "MAX_TOKENS_PER_SESSION" else "Ask for less at a time"
            refuse(policy, f"allows {limit:,} {unit}, with {spent:,} spent. {advice}, or raise it.", record)
