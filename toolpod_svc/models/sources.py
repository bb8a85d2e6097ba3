"""Finds the model that a spec names, and its settings, in the pod's own copy of the app."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
from agents import Model, ModelProvider, ModelSettings, MultiProvider, UserError
from agents.models import get_default_model
from openai import AsyncOpenAI, OpenAIError

from agentengine._internal.errors import FailureCode, TurnError, describe
from agentengine._internal.redaction import MAX_MESSAGE_LENGTH, without_secrets
from agentengine._internal.specs import POD_SETTINGS
from agentengine_adapter.host_service import host
from agentengine_adapter.loader import Graph
from agentengine_adapter.sdk_internals import OPENAI_MODELS

# A name with one of these prefixes goes to that library.
_LIBRARIES = ("litellm/", "any-llm/")


class UnknownModel(Exception):
    """The pod's copy of the app lacks what a spec names. Another pod may have it."""


class ModelChoice(msgspec.Struct, frozen=True):
    """The fields of a `ModelSpec` that name something in the app."""

    llm_id: str = ""
    model: str | None = None
    model_at: str = ""
    provider_at: str = ""
    client_at: str = ""
    api: str = ""
    settings_at: tuple[str, ...] = ()


@dataclass(frozen=True)
class ModelSource:
    """How to get one model, and the settings that the pod itself has for it."""

    # The name that policies see.
    name: str
    # This may block, as when it imports LiteLLM.
    load: Callable[[], Model]
    settings: ModelSettings
    # Whether it comes from `app.llm`.
    is_registered: bool = False
    # Whether the pod adds the SDK's defaults for the model. For a plain agent, the Runner has done so.
    takes_defaults: bool = False


def provided_model(choice: ModelChoice, graph: Graph) -> Model | None:
    """Ask the app's own provider, if the spec names one. As in the SDK, it is asked for every call."""
    if choice.llm_id or choice.model_at or not choice.provider_at:
        return None
    provider = _require(graph, choice.provider_at, ModelProvider)
    if isinstance(provider, MultiProvider) and (choice.model or "").startswith(_LIBRARIES):
        # This one is left to `ModelSource.load`, since it imports the library.
        return None
    try:
        return _model_from(provider, choice.model)
    except TurnError:
        raise
    except Exception as error:
        reason = without_secrets(describe(error), getattr(provider, "__dict__", None))[:MAX_MESSAGE_LENGTH]
    raise TurnError(
        FailureCode.LLM_INVOCATION_FAILED,
        f"The model provider {choice.provider_at} was asked for {choice.model!r}, and raised {reason}. "
        "Correct the name or the provider.",
    )


def find_source(choice: ModelChoice, graph: Graph, provided: Model | None) -> ModelSource:
    """Resolve the spec's choice to a `ModelSource`. Raises `UnknownModel`."""
    settings = ModelSettings()
    for location in choice.settings_at:
        found = _require(graph, location, ModelSettings)
        settings = settings.resolve(ModelSettings(**{name: getattr(found, name) for name in POD_SETTINGS}))
    if choice.llm_id:
        return _registered(choice.llm_id, graph, settings)
    model = _require(graph, choice.model_at, Model) if choice.model_at else provided
    if choice.client_at:
        if choice.api not in OPENAI_MODELS or not choice.model:
            raise UnknownModel(f"it cannot make a model {choice.model!r} for the API {choice.api!r}")
        model = OPENAI_MODELS[choice.api](choice.model, _require(graph, choice.client_at, AsyncOpenAI))
    if model is not None:
        return ModelSource(_name_of(model), partial(_or_test_double, model), settings)
    provider = _require(graph, choice.provider_at, ModelProvider) if choice.provider_at else None
    name = get_default_model() if choice.model is None else choice.model.removeprefix("openai/")
    return ModelSource(name, partial(_model_named, choice.model, provider), settings)


def _name_of(model: str | Model) -> str:
    name = model if isinstance(model, str) else getattr(model, "model", None)
    return name if isinstance(name, str) else type(model).__name__


def _require(graph: Graph, location: str, kind: type) -> Any:
    found: object = graph.catalog.get(location, kind)
    if found is None:
        raise UnknownModel(f"its app has no {kind.__name__} at {location!r}")
    return found


def _registered(llm_id: str, graph: Graph, settings: ModelSettings) -> ModelSource:
    """Return the source of a model that the entrypoint registered with `app.llm`."""
    registration = graph.registrations.get(llm_id)
    if registration is None:
        raise UnknownModel(f"its entrypoint registers no model {llm_id!r}")
    model = registration.stand_in or registration.model

    def load() -> Model:
        if not isinstance(model, str):
            return model
        # Only `litellm/` and `any-llm/` are routed. Other names stay whole, for gateways.
        return _model_from(
            MultiProvider(openai_prefix_mode="model_id", unknown_prefix_mode="model_id"), model
        )

    takes_defaults = isinstance(registration.model, str) and registration.settings == ModelSettings()
    settings = registration.settings.resolve(settings)
    return ModelSource(_name_of(model), load, settings, is_registered=True, takes_defaults=takes_defaults)


def _model_named(name: str | None, provider: ModelProvider | None) -> Model:
    if host.model_in_place_of and name and name.startswith(_LIBRARIES):
        # A test does not need the library to be installed.
        return host.model_in_place_of(name)
    return _or_test_double(_model_from(provider or MultiProvider(), name))


def _or_test_double(model: Model) -> Model:
    """Return the model, or its replacement if the testing kit has set one."""
    return host.model_in_place_of(model) if host.model_in_place_of else model


def _model_from(provider: ModelProvider, name: str | None) -> Model:
    """Get the model from the provider, and turn the usual set-up errors into advice."""
    label = get_default_model() if name is None else name
    prefix = label.partition("/")[0]
    try:
        return provider.get_model(name)
    except OpenAIError as error:
        if "OPENAI_API_KEY" not in str(error):
            raise
        raise TurnError(
            FailureCode.LLM_CREDENTIAL_REJECTED,
            f"The model {label!r} has no API key. Set OPENAI_API_KEY in the app's .env file, "
            "or in the environment of a tool pod that is started singly.",
        ) from None
    except ImportError as error:
        if not label.startswith(_LIBRARIES):
            raise
        raise TurnError(
            FailureCode.LLM_INVOCATION_FAILED,
            f"The model {label!r} needs {prefix}, which cannot be imported ({error.__cause__ or error}). Add "
            f"openai-agents[{prefix}] to the app's dependencies, and install it beside agentengine.",
        ) from None
    except UserError as error:
        if not str(error).startswith("Unknown prefix"):
            raise
        raise TurnError(
            FailureCode.LLM_INVOCATION_FAILED,
            f"The model {label!r} has the prefix {prefix!r}, which the SDK does not know. Write "
            f"'litellm/{label}', or 'openai/{label}' to send the name to an OpenAI-compatible server.",
        ) from None
