"""Enforces the limits on calls, tokens, time and cost.

Spending is read from the store, so a replay adds none.
"""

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


def deny(policy: PolicyType, problem: str, matches: list[PolicyMatch]) -> NoReturn:
    """Add a block by this policy to `matches`, and raise the `TurnError` that fails the turn."""
    matches.append(PolicyMatch(policy, "block"))
    raise denial(f"The project's policy {policy} {problem}")


class Budgets:
    """Counts what one execution spends, and checks each new call against the limits.

    A check that fails adds its policy to the caller's `matches`, and raises `TurnError`.
    """

    def __init__(
        self,
        db: Database,
        rules: Rules,
        execution: Execution,
        activities: Collection[Activity],
        earlier_tokens: int,
    ) -> None:
        self._db, self._limits, self._execution = db, rules.limits, execution
        # The daily cost limit is per user, so it does not apply to a turn that names none.
        self._daily_cost = rules.cost_limits.get(_DAILY_COST) if execution.user_id else None
        self._earlier_tokens = earlier_tokens
        self._model_calls = execution.forgotten_calls + sum(each.kind == "model" for each in activities)
        self._tool_calls = {each.path for each in activities if each.is_tool_call and each.started_at}
        self._hosted_calls = 0
        self._tools_in_flight: set[asyncio.Task[object]] = set()

    @classmethod
    async def open(
        cls, db: Database, rules: Rules, execution: Execution, activities: Collection[Activity]
    ) -> "Budgets":
        """Read what the session has spent, and return the budgets for an execution.

        `execution` must be its owner's own copy, whose token counts go on growing.
        """
        earlier = 0
        if "MAX_TOKENS_PER_SESSION" in rules.limits:
            earlier = await reads.tokens_of_other_turns(db, execution)
        return cls(db, rules, execution, activities, earlier)

    async def admit_model_call(self, matches: list[PolicyMatch]) -> None:
        """Count a call that is about to be sent, or raise `TurnError`."""
        # This comes first, so that no parallel call runs between the checks below and the count.
        await self._check_daily_cost(matches)
        tokens = self._execution.input_tokens + self._execution.output_tokens
        self._check("MAX_LLM_CALLS_PER_EXECUTION", self._model_calls, "model calls", matches)
        self._check("MAX_TOKENS_PER_EXECUTION", tokens, "tokens", matches)
        self._check("MAX_TOKENS_PER_SESSION", self._earlier_tokens + tokens, "tokens", matches)
        self.check_duration(matches)
        self._model_calls += 1

    async def _check_daily_cost(self, matches: list[PolicyMatch]) -> None:
        """Check the user's cost for today.

        This reads the store, since the user may have turns on any engine.
        """
        if (limit := self._daily_cost) is None:
            return
        if (spent := await usage_totals.cost_today(self._db, self._execution.user_id)) >= limit:
            problem = f"allows a user {money.text(limit)} a day, with {money.text(spent)} spent."
            deny(_DAILY_COST, f"{problem} Try again after midnight UTC, or raise it.", matches)

    def check_priced(self, model: str, call: Detail) -> None:
        """Deny a response that has no price while a cost limit applies, since it would escape that limit."""
        if self._daily_cost is None or call.cost is not None:
            return
        fix = "Add it to `prices` in the policies, and start a new turn."
        if not any(call.usage or ()):
            fix = "Its provider counted no tokens. Have it report usage, or give the model a price of 0."
        deny(_DAILY_COST, f"cannot count a call of model {model!r}, which has no price. {fix}", call.matches)

    async def admit_tool_call(self, call: Activity, matches: list[PolicyMatch]) -> None:
        """Count a tool call that is about to be sent, or raise `TurnError`.

        Call this from the task that runs the tool call. The call counts as in flight until that task ends.
        """
        if call.status == "pending" and call.path not in self._tool_calls:
            try:
                self.check_tool_calls(matches)
                self.check_duration(matches)
            except Exception:
                # Failing the turn at once would cancel calls that are within the budget and not yet claimed.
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
        """Return how many more tool calls are allowed, or None if there is no limit."""
        limit = self._limits.get("MAX_TOOL_CALLS_PER_EXECUTION")
        return None if limit is None else max(0, limit - self._tool_call_count)

    def count_hosted_calls(self, count: int, matches: list[PolicyMatch]) -> None:
        """Count calls that a provider has run. Raises `TurnError` if it has run more than it was allowed."""
        self._hosted_calls += max(0, count - 1)
        if count:
            self.check_tool_calls(matches)
            self._hosted_calls += 1

    def check_tool_calls(self, matches: list[PolicyMatch]) -> None:
        self._check("MAX_TOOL_CALLS_PER_EXECUTION", self._tool_call_count, "tool calls", matches)

    def check_duration(self, matches: list[PolicyMatch]) -> None:
        """Check how long the execution has been working, which leaves out its idle time."""
        working = now() - self._execution.created_at - self._execution.idle
        self._check("MAX_EXECUTION_DURATION_MS", working // 1000, "ms", matches)

    def _check(self, policy: PolicyType, spent: int, unit: str, matches: list[PolicyMatch]) -> None:
        limit = self._limits.get(policy)
        if limit is not None and spent >= limit:
            advice = "Start a new session" if policy == "MAX_TOKENS_PER_SESSION" else "Ask for less at a time"
            deny(policy, f"allows {limit:,} {unit}, with {spent:,} spent. {advice}, or raise it.", matches)
