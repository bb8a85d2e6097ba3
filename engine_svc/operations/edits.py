"""Checks an approver's own arguments for a call, and gives the write that puts them in the model's place."""

from typing import Any, NamedTuple

import msgspec

from agentengine._internal import json_values
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import TurnError, over_limit
from agentengine._internal.specs import ModelSpec, Result, ToolSpec
from engine_svc.operations import schema_validation
from engine_svc.policies.rules import rules_of
from engine_svc.policies.screening import Screening
from engine_svc.store import changes
from engine_svc.store.database import Database, Statement
from engine_svc.store.records import Activity, Execution, PolicyMatch, read_session_blob, redacted
from engine_svc.transcript import Transcript


class InvalidEdit(Exception):
    """Its message says what is wrong with the arguments, and the fix."""


class Edit(NamedTuple):
    # Changes the call.
    write: Statement
    # What the approval gives the runtime.
    result: bytes


def editable_schema(spec: ModelSpec, call: Activity) -> dict[str, Any] | None:
    """What an approver's arguments for this call must fit. None if it takes none."""
    target = call.details.target
    named = [tool for tool in spec.tools if tool.name == call.name]
    # Tools in different namespaces can have the same name.
    tool = next((tool for tool in named if tool.target == target), named[0] if named else None)
    return tool.parameters if tool and _takes_edits(tool) else None


def _takes_edits(tool: ToolSpec) -> bool:
    """A result that has a schema, or that a program may read, has no room to tell the model of an edit."""
    is_data = "output_json_schema" in tool.options or "programmatic" in tool.options.get(
        "allowed_callers", ()
    )
    return tool.type == "function" and tool.kind != "hosted" and not is_data


class Edits:
    def __init__(self, db: Database, settings: EngineSettings) -> None:
        self._db, self._settings = db, settings

    async def check(
        self, execution: Execution, transcript: Transcript, approval: Activity, arguments: dict[str, Any]
    ) -> Edit | None:
        """None if the arguments are the model's own. Raises `InvalidEdit`."""
        call = transcript.activities[approval.parent_path]
        edited = msgspec.json.encode(arguments)
        if json_values.normalized(edited.decode()) == json_values.normalized(call.input.decode()):
            return None
        if len(edited) > (limit := self._settings.max_tool_bytes):
            raise InvalidEdit(over_limit("args", len(edited), limit, "--max-tool-bytes"))
        schema = editable_schema(await self._spec_of(execution, transcript, call), call)
        if schema is None:
            raise InvalidEdit(
                f"Tool {call.name!r} takes no edited arguments. Approve the call as it is, or reject it and "
                "say what to change."
            )
        if problem := schema_validation.problem_with(arguments, schema):
            raise InvalidEdit(
                f"args do not fit tool {call.name!r}: {problem}. They replace all of the arguments, so give "
                "each one."
            )
        matches = await self._screen(execution, call, edited)
        detail = call.detail_with(original_input=call.input.decode(), matches=matches)
        shown = msgspec.json.encode(redacted(arguments, call.details.redact_fields)).decode()
        notice = f"[The person who approved this call replaced its arguments with: {shown}]"
        return Edit(
            changes.change_activity(call, input=edited, detail=detail),
            msgspec.json.encode(Result(edited_args=edited.decode(), notice=notice)),
        )

    async def _spec_of(self, execution: Execution, transcript: Transcript, call: Activity) -> ModelSpec:
        model = next(
            each
            for each in transcript.activities.values()
            if each.kind == "model" and each.scope == call.scope and call.path in each.details.calls
        )
        spec = await read_session_blob(self._db, execution.session_id, model.details.spec)
        if spec is None:
            raise InvalidEdit(f"Session {execution.session_id} has just been deleted.")
        return msgspec.json.decode(spec, type=ModelSpec)

    async def _screen(self, execution: Execution, call: Activity, edited: bytes) -> list[PolicyMatch]:
        """Apply what the model's arguments had to pass, and give the call's matches.

        A guardrail that would change or hold the arguments refuses them: only what was approved may run.
        """
        matches = call.details.matches
        if not execution.policies:
            return matches
        rules = await rules_of(self._db, execution)
        of_response = Screening(rules.llm_output, self._settings)
        of_input = Screening(rules.tool_input, self._settings, call.name)
        try:
            if rules.llm_output:
                stoppers = ("block", "require_review")
                await of_response.run(
                    len(edited), lambda: of_response.text(edited.decode(), stoppers), matches
                )
            is_changed = (
                bool(rules.tool_input)
                and call.is_tool_call
                and await of_input.run(len(edited), lambda: of_input.arguments(edited), matches) != edited
            )
        except TurnError as error:
            blockers = [*of_response.did("block"), *of_input.did("block")]
            cause = f"The project's guardrail {blockers[0].name!r} blocks these args." if blockers else error
            raise InvalidEdit(f"{cause} Change them, or reject the call.") from None
        if objectors := [*of_response.did("require_review"), *(of_input.did("modify") if is_changed else ())]:
            raise InvalidEdit(
                f"The project's guardrail {objectors[0].name!r} would not let these args pass as they are. "
                "Take out what it matches, or reject the call."
            )
        return matches
