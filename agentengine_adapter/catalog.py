"""Finds an app's agents, tools, MCP servers, models and settings, and names each by its location.

A location says where an object was found, such as `shop:agent.lookup`. The runtime and the tool pod each
search their own copy of the app. So the runtime can name an object to the pod, and the pod runs only what it
has found itself.
"""

import functools
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from agents import Agent, FunctionTool, Handoff, Model, ModelProvider, ModelSettings, RunConfig
from openai import AsyncOpenAI

from agentengine_adapter import mcp_servers, sdk_internals
from agentengine_adapter.native_tools import NATIVE_TOOLS

T = TypeVar("T")

_CATALOGED_TYPES = (Agent, FunctionTool, Model, ModelProvider, ModelSettings, AsyncOpenAI, *NATIVE_TOOLS)
# A larger list or dict is taken to be the app's data, and is not searched.
_MAX_CONTAINER_SIZE = 1000


class Catalog:
    """Maps the objects that can be reached from some roots to their locations, and back.

    Look-ups also search the `parent` catalog.
    """

    def __init__(
        self,
        roots: Iterable[tuple[str, object]],
        app_modules: frozenset[str] = frozenset(),
        parent: "Catalog | None" = None,
    ) -> None:
        self._parent = parent
        self._app_modules: frozenset[str] = parent._app_modules if parent else app_modules
        self._objects: dict[str, object] = {}
        self._locations: dict[int, str] = {}
        # The search is breadth first, so that an object's first location is its shortest.
        queue, searched = deque(roots), dict[int, object]()
        cataloged = (*_CATALOGED_TYPES, *mcp_servers.server_classes())
        while queue:
            location, value = queue.popleft()
            if issubclass(type(value), cataloged):
                if parent and id(value) in parent._locations:
                    continue
                self._add(location, value)
            if id(value) not in searched:
                searched[id(value)] = value
                queue.extend((f"{location}.{name}", inner) for name, inner in self._children(value))

    def _add(self, location: str, value: object) -> None:
        # Different objects can get the same location, such as two tools with one name. Each `'` makes it
        # unique.
        while self._objects.setdefault(location, value) is not value:
            location += "'"
        self._locations.setdefault(id(value), location)
        if isinstance(value, FunctionTool):
            self._locations.setdefault(id(sdk_internals.implementation(value)), location)

    def _children(self, value: Any) -> Iterator[tuple[object, object]]:
        """Yield the objects to search inside `value`, each with the name that it adds to the location."""
        # This uses `type`, since `isinstance` would make a lazy proxy load its target.
        kind = type(value)
        if issubclass(kind, Agent):
            yield from ((getattr(tool, "name", ""), tool) for tool in value.tools)
            # Servers go by index, since a name may contain an address that differs between the services.
            yield from ((f"mcp_servers.{index}", server) for index, server in enumerate(value.mcp_servers))
            for handoff in value.handoffs:
                if target := handoff_target(handoff):
                    yield target.name, target
            yield from (("model", value.model), ("model_settings", value.model_settings))
        elif issubclass(kind, Handoff):
            yield "agent", handoff_target(value)
        elif issubclass(kind, FunctionTool):
            yield "agent", sdk_internals.nested_agent(value)
            yield "run_config", sdk_internals.nested_run_config(value)
        elif issubclass(kind, RunConfig):
            yield from (
                (name, getattr(value, name)) for name in ("model", "model_provider", "model_settings")
            )
        elif issubclass(kind, dict | list | tuple):
            if len(value) <= _MAX_CONTAINER_SIZE:
                entries = list(value.items() if isinstance(value, dict) else enumerate(value))
                yield from ((key, inner) for key, inner in entries if isinstance(key, str | int))
        elif (value if kind is type else kind).__module__ in self._app_modules:
            yield from list(getattr(value, "__dict__", {}).items())

    def location(self, value: object) -> str | None:
        """Return where `value` was found, or None. A copy of a tool has the location of that tool."""
        keys = [value, sdk_internals.implementation(value)] if isinstance(value, FunctionTool) else [value]
        for key in keys:
            for catalog in (self, self._parent):
                if catalog and id(key) in catalog._locations:
                    return catalog._locations[id(key)]
        return None

    def get(self, location: str, kind: type[T]) -> T | None:
        found = self._objects.get(location)
        if found is None and self._parent:
            return self._parent.get(location, kind)
        return found if isinstance(found, kind) else None

    def all(self, kind: type[T]) -> list[T]:
        own = {id(value): value for value in self._objects.values() if isinstance(value, kind)}
        return [*own.values(), *(self._parent.all(kind) if self._parent else ())]


def handoff_target(handoff: object) -> Agent[Any] | None:
    """Return the agent behind an entry of `Agent.handoffs`, or None for a hand-built `Handoff`."""
    if isinstance(handoff, Handoff):
        return sdk_internals.handoff_agent(handoff)
    return handoff if isinstance(handoff, Agent) else None


def catalog_of_modules(directory: Path, entry_module: str) -> Catalog:
    """Search the modules that are in the app's folder, or in the package of its entrypoint."""
    is_app_module = functools.partial(_is_app_module, directory, entry_module.partition(".")[0])
    modules = {name: module for name, module in list(sys.modules.items()) if is_app_module(name, module)}
    in_order = sorted(modules, key=lambda name: (name != entry_module, name))
    return Catalog(
        (root for name in in_order for root in _roots(name, vars(modules[name]))), frozenset(modules)
    )


def _is_app_module(directory: Path, package: str, name: str, module: object) -> bool:
    if not issubclass(type(module), ModuleType):
        return False
    file = object.__getattribute__(module, "__dict__").get("__file__") or ""
    in_folder = file.startswith(f"{directory}/") and "site-packages" not in file.removeprefix(str(directory))
    return in_folder or name.partition(".")[0] == package


def _roots(module: str, attributes: Mapping[str, object]) -> list[tuple[str, object]]:
    return [(f"{module}:{name}", value) for name, value in attributes.items() if not name.startswith("__")]
