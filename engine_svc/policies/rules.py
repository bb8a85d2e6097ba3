"""Compiles a stored set of policies for one app, and caches the result."""

import functools
from decimal import Decimal

from agentengine._internal import money
from engine_svc.policies import in_force
from engine_svc.policies.document import PolicySet
from engine_svc.policies.screening import StageGuardrails
from engine_svc.store.database import Database
from engine_svc.store.records import Execution


class Rules:
    """The guardrails, allow-lists, limits and prices that apply to one app."""

    def __init__(self, body: bytes, app: str) -> None:
        policy_set = PolicySet.model_validate_json(body)
        guardrails = [
            each
            for each in policy_set.guardrails
            if each.status == "active" and (app in each.workspace_ids or not each.workspace_ids)
        ]
        self.llm_input = StageGuardrails("llm_input", guardrails)
        self.llm_output = StageGuardrails("llm_output", guardrails)
        self.tool_input = StageGuardrails("tool_input", guardrails)
        self.tool_output = StageGuardrails("tool_output", guardrails)
        response_actions = {each.action for each, _ in self.llm_output.guardrails}
        # Whether a response's text has to be seen whole before any of it is sent.
        self.holds_text = bool(response_actions - {"log_only"})
        self.allowed = {
            each.type: each.string_list for each in policy_set.policies if each.string_list is not None
        }
        self.limits = {
            each.type: each.int_value for each in policy_set.policies if each.int_value is not None
        }
        # The cost limits are in nanodollars.
        self.cost_limits = {
            each.type: money.nanodollars(Decimal(str(each.usd_value)))
            for each in policy_set.policies
            if each.usd_value is not None
        }
        self.prices = policy_set.prices


_compiled = functools.lru_cache(maxsize=32)(Rules)


async def rules_of(db: Database, execution: Execution) -> Rules:
    """Return the rules of the policies that an execution began with."""
    return _compiled(await in_force.read_json(db, execution.policies), execution.app)


async def rules_in_force(db: Database, app: str) -> Rules:
    """Return an app's rules under the policies that are in force."""
    return _compiled(await in_force.read_json(db, await in_force.current_digest(db)), app)
