"""Caches a `ModelCaller` for each model that the pod has recently been asked for."""

import asyncio
from collections.abc import Callable, Hashable
from functools import partial

import msgspec
from agents import Model

from agentengine._internal.specs import ToolSpec
from agentengine_adapter.loader import Graph, LoadedApp
from toolpod_svc.models.caller import ModelCaller
from toolpod_svc.models.direct import is_stock_model
from toolpod_svc.models.native_tools import find_tool
from toolpod_svc.models.reasoning import DropWarning
from toolpod_svc.models.settings import ModelCallOptions
from toolpod_svc.models.sources import ModelChoice, find_source, provided_model

MAX_CACHED_CALLERS = 64


class _SpecTools(msgspec.Struct):
    tools: tuple[ToolSpec, ...] = ()


class ModelRegistry:
    """The model callers of one app. A runtime can name any model, so only the last ones used are cached."""

    def __init__(self, app: LoadedApp, graph: Callable[[], Graph]) -> None:
        self._app, self._graph = app, graph
        self._options = ModelCallOptions.of(app.manifest, is_app=app.app_object is not None)
        self._drop_warning = DropWarning()
        self._callers: dict[Hashable, ModelCaller] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def caller_for(self, spec: bytes) -> ModelCaller:
        """Return the caller for a `ModelSpec`.

        Raises `UnknownModel`, or `TurnError` if the app's code fails.
        """
        choice, graph = msgspec.json.decode(spec, type=ModelChoice), self._graph()
        find = partial(find_tool, graph, self._app.manifest)
        for tool in msgspec.json.decode(spec, type=_SpecTools).tools:
            if tool.type != "function":
                find(tool)
        provided = provided_model(choice, graph)
        key = choice, _identity(provided)
        caller = self._callers.pop(key, None) or ModelCaller(
            find_source(choice, graph, provided), find, self._options, self._drop_warning
        )
        self._callers[key] = caller
        if len(self._callers) > MAX_CACHED_CALLERS:
            closing = asyncio.create_task(self._callers.pop(next(iter(self._callers))).aclose())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)
        return caller

    async def aclose(self) -> None:
        await asyncio.gather(*self._closing, *(caller.aclose() for caller in self._callers.values()))


def _identity(model: Model | None) -> Hashable:
    """Return the cache key of a provider's model.

    The SDK's providers make a new model each time, so stock models with the same name and client share a key.
    """
    if model is None or not is_stock_model(model):
        return id(model)
    return type(model), *(each if isinstance(each, str) else id(each) for each in vars(model).values())
