"""A set of policies compiled for one app."""

import functools
from decimal import Decimal

from agentengine._internal import money
from engine_svc.policies import in_force
from engine_svc.policies.document import PolicySet
from engine_svc.policies.screening import Screen
from engine_svc.store.database import Database
from engine_svc.store.records import Execution


class Rules:
    def __init__(self, body: bytes, app: str) -> None:
        written = PolicySet.model_validate_json(body)
        guardrails = [
            each
            for each in written.guardrails
            if each.status == "active" and (app in each.workspace_ids or not each.workspace_ids)
        ]
        self.llm_input = Screen("llm_input", guardrails)
        self.llm_output = Screen("llm_output", guardrails)
        self.tool_input = Screen("tool_input", guardrails)
        self.tool_output = Screen("tool_output", guardrails)
        on_responses = {each.action for each, _ in self.llm_output.guardrails}
        # Whether a response's text has to be seen whole before any of it is sent.
        self.holds_text = bool(on_responses - {"log_only"})
        self.allowed = {
            each.type: each.string_list for each in written.policies if each.string_list is not None
        }
        self.limits = {each.type: each.int_value for each in written.policies if each.int_value is not None}
        # In nanodollars.
        self.cost_limits = {
            each.type: money.nanodollars(Decimal(str(each.usd_value)))
            for each in written.policies
            if each.usd_value is not None
        }
        self.prices = written.prices


_compiled = functools.lru_cache(maxsize=32)(Rules)


async def rules_of(db: Database, execution: Execution) -> Rules:
    return _compiled(await in_force.stored(db, execution.policies), execution.app)


async def rules_in_force(db: Database, app: str) -> Rules:
    return _compiled(await in_force.stored(db, await in_force.current_digest(db)), app)
