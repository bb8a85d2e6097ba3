"""Screens a session's run context for a caller. Models and tools write to it, and it is stored unscreened."""

import functools

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import TurnError
from engine_svc.policies.rules import rules_in_force
from engine_svc.policies.screening import Screener
from engine_svc.store.database import Database

_WITHHELD = '"[REDACTED]"'


async def screened_context(db: Database, settings: EngineSettings, app: str, context: bytes) -> str:
    """Return the context's JSON as redacted by the guardrails on tool and model output.

    If a guardrail would block any of it or require a review, all of it is hidden.
    """
    rules = await rules_in_force(db, app)
    for stage in filter(None, (rules.tool_output, rules.llm_output)):
        screener = Screener(stage, settings)
        try:
            context = await screener.run(len(context), functools.partial(screener.json, context), [])
        except TurnError:
            return _WITHHELD
        if screener.matched_guardrails("require_review"):
            return _WITHHELD
    return context.decode()
