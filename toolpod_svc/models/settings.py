"""The settings of a model request: the app's, the SDK's defaults, and the fields that we add."""

from collections.abc import Collection
from dataclasses import replace

from agents import Model, ModelSettings, OpenAIChatCompletionsModel, OpenAIResponsesModel
from msgspec.structs import asdict
from openai.types.shared import Reasoning

from agent_engine_sdk_openai_agents._models import Registration
from agentengine._internal.specs import ModelSpec
from toolpod_svc.models import sdk_private


def app_settings(registration: Registration, model: Model, spec: ModelSpec) -> ModelSettings:
    """The agent's settings over the registration's.

    As in the SDK, a model that is given by name gets its default settings unless the app gives any.
    """
    base = registration.settings
    if isinstance(registration.model, str) and base == ModelSettings() and not spec.explicit_settings:
        base = model.get_default_model_settings() or base
    chosen = asdict(spec.settings)
    del chosen["timeout"]
    if effort := chosen.pop("reasoning_effort"):
        chosen["reasoning"] = Reasoning(effort=effort)
    return base.resolve(ModelSettings(**chosen))


def fields_to_add(settings: ModelSettings, model: Model) -> frozenset[str]:
    """What we ask for unless the app has chosen: that nothing is stored, and that tokens are counted."""
    fields = set()
    # The SDK gives `store` to no other Chat Completions server, and many refuse it.
    is_other_chat = isinstance(model, OpenAIChatCompletionsModel) and not sdk_private.calls_openai_itself(
        model
    )
    if settings.store is None and not is_other_chat:
        fields.add("store")
    if settings.include_usage is None and not isinstance(model, OpenAIResponsesModel):
        fields.add("stream_options")
    # The SDK refuses a value that is given both as a setting and as a raw argument.
    return frozenset(fields.difference(settings.extra_args or ()))


def with_fields(settings: ModelSettings, fields: Collection[str]) -> ModelSettings:
    if "store" in fields:
        settings = replace(settings, store=False)
    if "stream_options" in fields:
        settings = replace(settings, include_usage=True)
    return settings
