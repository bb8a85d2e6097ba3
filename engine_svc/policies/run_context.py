"""Screens a session's run context for a caller. Models and tools write to it, and it is stored as it is."""

import functools

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import TurnError
from engine_svc.policies.rules import rules_in_force
from engine_svc.policies.screening import Screening
from engine_svc.store.database import Database

_WITHHELD = '"[REDACTED]"'


async def shown_context(db: Database, settings: EngineSettings, app: str, context: bytes) -> str:
    """The JSON as the guardrails on output leave it. If one would block or hold any of it, none is shown."""
    rules = await rules_in_force(db, app)
    for screen in filter(None, (rules.tool_output, rules.llm_output)):
        screening = Screening(screen, settings)
        try:
            context = await screening.run(len(context), functools.partial(screening.json, context), [])
        except TurnError:
            return _WITHHELD
        if screening.did("require_review"):
            return _WITHHELD
    return context.decode()
