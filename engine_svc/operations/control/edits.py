"""Validates an edit: the arguments that an approver gives a call in place of the model's."""

from typing import Any, NamedTuple

import msgspec

from agentengine._internal import json_values
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import TurnError, over_limit
from agentengine._internal.specs import ModelSpec, ResultDetails, ToolSpec
from engine_svc import call_states
from engine_svc.operations import schema_validation
from engine_svc.policies.rules import rules_of
from engine_svc.policies.screening import Screener
from engine_svc.store import changes
from engine_svc.store.database import Database, Statement
from engine_svc.store.records import Activity, Execution, PolicyMatch, read_session_blob, redacted
from engine_svc.transcript import Transcript


class InvalidEdit(Exception):
    """The edited arguments cannot be used. The message says what is wrong, and how to fix it."""


class Edit(NamedTuple):
    """A valid edit, ready to be recorded with its approval."""

    # The statement that replaces the call's arguments.
    write: Statement
    # The approval's encoded `ResultDetails`, which tells the runtime and the model of the edit.
    result: bytes


def editable_schema(spec: ModelSpec, call: Activity) -> dict[str, Any] | None:
    """Return the schema that edited arguments for this call must fit, or None if it accepts no edit."""
    target = call.details.target
    same_name = [tool for tool in spec.tools if tool.name == call.name]
    # Tools in different namespaces can have the same name.
    tool = next((tool for tool in same_name if tool.target == target), same_name[0] if same_name else None)
    return tool.parameters if tool and _accepts_edits(tool) else None


def _accepts_edits(tool: ToolSpec) -> bool:
    """Whether the tool's calls can be edited.

    The model is told of an edit in the call's result. A result that has a schema, or that a program may read,
    has no room for that notice.
    """
    is_structured = "output_json_schema" in tool.options or "programmatic" in tool.options.get(
        "allowed_callers", ()
    )
    return tool.type == "function" and tool.kind != "hosted" and not is_structured


class EditValidator:
    """Checks edited arguments against the size limit, the tool's schema and the project's guardrails."""

    def __init__(self, db: Database, settings: EngineSettings) -> None:
        self._db, self._settings = db, settings

    async def validate(
        self, execution: Execution, transcript: Transcript, approval: Activity, arguments: dict[str, Any]
    ) -> Edit | None:
        """Return the edit, or None if the arguments are the model's own. Raise `InvalidEdit` if invalid."""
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
        if problem := schema_validation.find_problem(arguments, schema):
            raise InvalidEdit(
                f"args do not fit tool {call.name!r}: {problem}. They replace all of the arguments, so give "
                "each one."
            )
        matches = await self._screen(execution, call, edited)
        detail = call.detail_with(original_input=call.input.decode(), matches=matches)
        redacted_args = msgspec.json.encode(redacted(arguments, call.details.redact_fields)).decode()
        notice = f"[The person who approved this call replaced its arguments with: {redacted_args}]"
        return Edit(
            changes.change_activity(call, input=edited, detail=detail),
            msgspec.json.encode(ResultDetails(edited_args=edited.decode(), notice=notice)),
        )

    async def _spec_of(self, execution: Execution, transcript: Transcript, call: Activity) -> ModelSpec:
        """Return the spec of the model call that made this call. It has the tool's schema."""
        model = call_states.model_that_made(call, transcript.activities)
        assert model
        spec = await read_session_blob(self._db, execution.session_id, model.details.spec)
        if spec is None:
            raise InvalidEdit(f"Session {execution.session_id} has just been deleted.")
        return msgspec.json.decode(spec, type=ModelSpec)

    async def _screen(self, execution: Execution, call: Activity, edited: bytes) -> list[PolicyMatch]:
        """Run the guardrails that the model's arguments had to pass, and return the call's policy matches.

        If a guardrail would change the arguments or hold them for review, the edit is rejected. Only exactly
        what was approved may run.
        """
        matches = call.details.matches
        if not execution.policies:
            return matches
        rules = await rules_of(self._db, execution)
        response_screener = Screener(rules.llm_output, self._settings)
        input_screener = Screener(rules.tool_input, self._settings, call.name)
        try:
            if rules.llm_output:
                stopping_actions = ("block", "require_review")
                await response_screener.run(
                    len(edited), lambda: response_screener.text(edited.decode(), stopping_actions), matches
                )
            is_changed = (
                bool(rules.tool_input)
                and call.is_tool_call
                and await input_screener.run(len(edited), lambda: input_screener.arguments(edited), matches)
                != edited
            )
        except TurnError as error:
            blockers = [
                *response_screener.matched_guardrails("block"),
                *input_screener.matched_guardrails("block"),
            ]
            cause = f"The project's guardrail {blockers[0].name!r} blocks these args." if blockers else error
            raise InvalidEdit(f"{cause} Change them, or reject the call.") from None
        if objections := [
            *response_screener.matched_guardrails("require_review"),
            *(input_screener.matched_guardrails("modify") if is_changed else ()),
        ]:
            raise InvalidEdit(
                f"The project's guardrail {objections[0].name!r} would not let these args pass as they are. "
                "Take out what it matches, or reject the call."
            )
        return matches
