"""`App`, the public class with which an app registers its tools, models and entrypoint."""

import inspect
import os
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from agents import Agent, FunctionTool, Model, ModelSettings

from agentengine._internal.specs import McpTool
from agentengine_adapter.host_service import host
from agentengine_adapter.memory.api import Memory
from agentengine_adapter.models import DEFAULT_LLM_ID, RegisteredModel
from agentengine_adapter.request import current_request
from agentengine_adapter.tools import (
    OnUnknownOutcome,
    RegisteredTool,
    explaining_unknown_options,
    make_function_tool,
    register,
)

Function = TypeVar("Function", bound=Callable[..., Any])
Entrypoint = TypeVar("Entrypoint", bound=Callable[[], Agent[Any]])

_COMMAND_FOR_ROLE = {"aer": "runtime", "tool": "toolpod"}


@dataclass
class Build:
    """The state of one call of an App's entrypoint: the MCP tools it gets, and the models it registers."""

    app: object
    mcp_tools: Sequence[McpTool]
    registrations: dict[str, RegisteredModel] = field(default_factory=dict)


current_build: ContextVar[Build | None] = ContextVar("current_build", default=None)


class App:
    """An app's tools, models and entrypoint.

    Register tools with `@app.tool()`, and mark the function that builds the agents with `@app.entrypoint`.
    Creating an `App` needs no running service.
    """

    def __init__(
        self,
        app_name: str,
        app_version: str = "1.0.0",
        mongodb_uri: str | None = None,
        database_name: str | None = None,
    ) -> None:
        """Create an app. `mongodb_uri` and `database_name` are accepted and ignored."""
        if not isinstance(app_name, str) or not app_name.strip():
            raise ValueError(f"App: app_name is {app_name!r}. Give the app a name.")
        self._name = app_name
        self._version = str(app_version)
        self._tools: dict[str, RegisteredTool] = {}
        self._entrypoint: Callable[[], Agent[Any]] | None = None

    @property
    def name(self) -> str:
        return self._name

    @property
    def agent_config(self) -> dict[str, Any]:
        """The contents of agent.yaml. It is empty unless one of the services has imported the app."""
        return host.agent_config

    @property
    def memory(self) -> Memory:
        """The project's long-term memory, for tools. It is off unless agent.yaml has `memory: true`."""
        return Memory()

    @explaining_unknown_options
    def tool(
        self,
        is_local: bool = True,
        *,
        network: object = None,
        timeout: float | None = None,
        redact_fields: Sequence[str] | None = None,
        needs_approval: bool = False,
        on_unknown_outcome: OnUnknownOutcome | None = None,
        name_override: str | None = None,
        description_override: str | None = None,
    ) -> Callable[[Function], Function]:
        """Register a function as a tool, and return it unchanged.

        Args:
            is_local: Accepted and ignored, like `network`: every tool runs in the tool pod.
            timeout: Seconds that a call may take; 600 when not given.
            redact_fields: Arguments that activity views hide.
            needs_approval: Whether a person must approve each call.
            on_unknown_outcome: What to do if the tool pod is lost during a call: "rerun" it with the same
                idempotency key, or "fail" the turn. By default only an approved call fails the turn.
        """
        if callable(is_local):
            raise TypeError("@app.tool needs parentheses. Write @app.tool().")

        def decorate(function: Function) -> Function:
            tool = register(
                function,
                name=name_override,
                description=description_override,
                timeout=timeout,
                redact_fields=redact_fields,
                needs_approval=needs_approval,
                on_unknown_outcome=on_unknown_outcome,
            )
            if self._tools.setdefault(tool.schema.name, tool) is not tool:
                raise ValueError(
                    f"Tool {tool.schema.name!r} is registered twice. Rename one, or use name_override."
                )
            return function

        return decorate

    def tools(self) -> list[FunctionTool]:
        """Return new tool objects to give to agents.

        MCP tools come first, sorted by name, and only inside the entrypoint. The `@app.tool` functions
        follow, in the order in which they were registered.
        """
        build = current_build.get()
        mcp_tools = build.mcp_tools if build and build.app is self else ()
        return [make_function_tool(self, tool) for tool in mcp_tools] + [
            make_function_tool(self, tool) for tool in self._tools.values()
        ]

    def llm(
        self, model: str | Model, *, settings: ModelSettings | None = None, llm_id: str | None = None
    ) -> Model:
        """Register a model, and return the object to use as an agent's `model`.

        Call this inside the entrypoint. `model` is a model name or a configured `agents.Model`. To register
        more than one model, give each a different `llm_id`.
        """
        build = current_build.get()
        if build is None or build.app is not self:
            raise RuntimeError(
                f"app.llm() of {self._name!r} was called outside its entrypoint. "
                "Move the call, and the agents that use it, into the function marked @app.entrypoint."
            )
        if isinstance(model, RegisteredModel) or not isinstance(model, str | Model) or model == "":
            raise TypeError(
                f"app.llm() was given {type(model).__name__ if model else model!r}. "
                "Give a model name or an agents.Model, such as OpenAIResponsesModel(name, client)."
            )
        if not isinstance(settings, ModelSettings | None):
            raise TypeError(
                f"app.llm(): settings is a {type(settings).__name__}. Give an agents.ModelSettings."
            )
        llm_id = llm_id or DEFAULT_LLM_ID
        if llm_id in build.registrations:
            raise ValueError(
                f"app.llm() was called twice with llm_id {llm_id!r}. "
                "Give the agents that share a model the result of one call, and each other call an llm_id."
            )
        stand_in = host.model_in_place_of(model) if host.model_in_place_of else None
        build.registrations[llm_id] = RegisteredModel(llm_id, model, settings or ModelSettings(), stand_in)
        return build.registrations[llm_id]

    def entrypoint(self, function: Entrypoint | None = None) -> Entrypoint:
        """Mark the function that builds the agents and returns the first.

        It must be sync and need no arguments.
        """
        if function is None:
            raise TypeError("@app.entrypoint takes no parentheses. Remove them.")
        parameters = inspect.signature(function).parameters.values()
        if inspect.iscoroutinefunction(function) or any(each.default is each.empty for each in parameters):
            raise TypeError(
                f"The entrypoint {function.__name__} is async or takes arguments. "
                "Make it a plain function with none."
            )
        if self._entrypoint is not None:
            raise ValueError(f"App {self._name!r} has two entrypoints. Keep @app.entrypoint on one function.")
        self._entrypoint = function
        return function

    def run(self, **kwargs: object) -> None:
        """Replace this process with the service that `RUNNER_MODE` names: "aer" (the runtime) or "tool".

        Without `RUNNER_MODE`, it prints how to run the app. While a service is importing the app, it does
        nothing.
        """
        if host.loading:
            return
        role = os.environ.get("RUNNER_MODE")
        if not role:
            print(f"To run {self._name}, use `agentengine dev up` in its folder.", file=sys.stderr)
        elif role in _COMMAND_FOR_ROLE:
            # The process is replaced, because the runtime must set its placeholders before the app is
            # imported.
            sys.stdout.flush()
            os.execl(sys.executable, sys.executable, "-P", "-m", "agentengine_cli", _COMMAND_FOR_ROLE[role])
        else:
            raise SystemExit(
                f"RUNNER_MODE is {role!r}. Set it to 'aer' (the runtime) or 'tool' (the tool pod)."
            )

    def get_current_user_id(self) -> str | None:
        """Return the request's user id, or None outside a tool or if the request has no user."""
        request = current_request.get()
        return request.user_id if request else None

    def get_current_session_id(self) -> str | None:
        """Return the id of the turn's session, or None outside a tool."""
        request = current_request.get()
        return request.session_id if request else None

    def get_current_execution_id(self) -> str | None:
        """Return the id of the turn's execution, or None outside a tool."""
        request = current_request.get()
        return request.execution_id if request else None

    def get_request_context(self) -> dict[str, Any]:
        """Return the `context` that the request carried, or an empty dict outside a tool."""
        request = current_request.get()
        return request.context if request else {}

    def get_idempotency_key(self) -> str | None:
        """Return a key that identifies the running tool call, or None outside a tool.

        The key is the same each time this call is run, and differs between calls.
        """
        request = current_request.get()
        return request.idempotency_key if request else None
