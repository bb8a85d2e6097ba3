"""Turns an exception from the app's code into the `TurnError` that says why the turn failed."""

import asyncio
import socket

import agents
import httpx2
import openai

from agentengine._internal.errors import FailureCode, TurnError
from agentengine_adapter.errors import DurableOpenAIAgentsStateError, UnsupportedDurableOpenAIAgentsError
from agentengine_adapter.loader import explain
from runtime_svc.scheduling import activity_errors
from runtime_svc.state.attempt_context import AttemptContext

_TRIPWIRES = (
    agents.InputGuardrailTripwireTriggered,
    agents.OutputGuardrailTripwireTriggered,
    agents.ToolInputGuardrailTripwireTriggered,
    agents.ToolOutputGuardrailTripwireTriggered,
)
_NETWORK_ERRORS = (ConnectionError, socket.gaierror, httpx2.TransportError, openai.APIConnectionError)
_USE_A_STEP = (
    "Callbacks and workflows run in the runtime, which may have no network. "
    "Move that call into a @durable.step, which runs in the tool pod."
)
_NOT_SHARED = (
    "Each turn has its own event loop, so turns cannot share an asyncio lock, semaphore or client. "
    "Make it inside the callback or the workflow, or use it in a @durable.step."
)
_TIMED_OUT = (
    "An asyncio timeout ran out, and a retry would find it so again. Catch TimeoutError, or give the wait or "
    "the step a timeout= of its own, which a retry starts anew."
)
_SUBJECT = "_agentengine_owner"


def attribute_to(error: BaseException, subject: str) -> None:
    """Note on the exception which of the app's callbacks raised it. The innermost one is reported."""
    vars(error).setdefault(_SUBJECT, subject)


def as_turn_error(error: BaseException, attempt: AttemptContext) -> TurnError:
    """Return the failure code and the message for an exception that the app's code did not catch."""
    subject = vars(error).get(_SUBJECT, "The run")
    while inner := _unwrap(error):
        error, subject = inner, vars(inner).get(_SUBJECT, subject)
    if failure := activity_errors.turn_error_of(error):
        return failure
    match error:
        case TurnError():
            return error
        case _ if isinstance(error, _TRIPWIRES):
            return TurnError(
                FailureCode.POLICY_DENIED, "A guardrail blocked this turn.", attempt.trip_message
            )
        case UnsupportedDurableOpenAIAgentsError():
            return TurnError(FailureCode.UNSUPPORTED_CONFIGURATION, str(error))
        case DurableOpenAIAgentsStateError():
            return invalid_state(attempt.start.session_id, error)
        case agents.MaxTurnsExceeded():
            setting = "max_turns on its run" if attempt.app.workflow else "durability.max_turns in agent.yaml"
            return TurnError(
                FailureCode.MAX_TURNS_EXCEEDED,
                f"{error}: an agent kept calling tools without answering. If it needs more model calls, "
                f"raise {setting}, or max_turns on its agent tool.",
            )
        case agents.ModelBehaviorError():
            return _model_behavior_error(error, attempt)
        case TimeoutError() if attempt.app.workflow and isinstance(error.__cause__, asyncio.CancelledError):
            return TurnError(
                FailureCode.TIMEOUT, f"{subject} raised {explain(error, attempt.app.directory, _TIMED_OUT)}"
            )
    return TurnError(FailureCode.AGENT_ERROR, f"{subject} raised {_describe(error, attempt)}")


def _unwrap(error: BaseException) -> BaseException | None:
    """Return the exception that this one wraps, if any.

    The Runner wraps what a tool raises in a `UserError`, and a `TaskGroup` wraps what its tasks raise.
    """
    if isinstance(error, BaseExceptionGroup):
        first: BaseException = error.exceptions[0]
        return first
    return error.__cause__ if isinstance(error, agents.UserError) else None


def invalid_state(session_id: str, error: DurableOpenAIAgentsStateError) -> TurnError:
    return TurnError(
        FailureCode.INVALID_STATE,
        f"The conversation of session {session_id} cannot be continued: {error}. "
        "Restore what it needs, branch from an earlier turn, or start a new session.",
    )


def _model_behavior_error(error: agents.ModelBehaviorError, attempt: AttemptContext) -> TurnError:
    if not str(error).startswith("Tool "):
        # The SDK's message is left out, because it may quote text that no guardrail has checked.
        return TurnError(
            FailureCode.AGENT_ERROR,
            "The model's answer does not fit the agent's output_type or a handoff's input_type; the turn's "
            "activities show it. Send the message again, or make the instructions clearer.",
        )
    problem = str(error).rstrip(".")
    if attempt.scheduler.journal.unrequested:
        return TurnError(
            FailureCode.NONDETERMINISTIC,
            f"On replay, the turn uses a tool or handoff that is gone: {problem}. Restore it for now.",
        )
    return TurnError(
        FailureCode.AGENT_ERROR,
        f"The model called a tool that it was not offered: {problem}. Send the message again.",
    )


def _describe(error: BaseException, attempt: AttemptContext) -> str:
    """Describe the exception and its likely fix.

    Its message is left out while the code holds output that a guardrail has not yet passed.
    """
    if attempt.withheld_paths:
        return f"{type(error).__name__}; the runtime's log has its message. Correct the app's code."
    if isinstance(error, RuntimeError) and "different event loop" in str(error):
        return explain(error, attempt.app.directory, _NOT_SHARED)
    if _is_network_error(error):
        return explain(error, attempt.app.directory, _USE_A_STEP)
    return explain(error, attempt.app.directory)


def _is_network_error(error: BaseException) -> bool:
    """Return whether the exception or one of its causes is a network error.

    The causes matter because most clients wrap the socket's error in their own.
    """
    chain = [error]
    for each in chain:
        if (cause := each.__cause__ or each.__context__) and cause not in chain:
            chain.append(cause)
    return any(isinstance(each, _NETWORK_ERRORS) for each in chain)
