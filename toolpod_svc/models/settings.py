"""The settings of a model request: the app's, the SDK's defaults, and the fields that we add."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

import msgspec
from agents import Model, ModelSettings, OpenAIChatCompletionsModel, OpenAIResponsesModel
from pydantic import ValidationError

from agentengine._internal.config.manifest import Manifest
from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.specs import POD_SETTINGS, ModelSpec
from agentengine_adapter import raw_fields
from toolpod_svc.models import sdk_private
from toolpod_svc.models.sources import ModelSource

# These can hold an address or a credential, so they are never taken from the runtime.
_NEVER_FROM_SPEC = frozenset(POD_SETTINGS) - {"extra_body"}
_ENCRYPTED_REASONING = "reasoning.encrypted_content"


@dataclass(frozen=True)
class ModelCallOptions:
    """What the pod's own agent.yaml says about model calls, and whether the app is an `App`."""

    is_app: bool
    keeps_reasoning: bool = False
    # None if the file does not say.
    retry_seconds: float | None = None
    identifies_users: bool = False

    @classmethod
    def of(cls, manifest: Manifest, *, is_app: bool) -> Self:
        durability = manifest.durability
        return cls(
            is_app, durability.reasoning == "keep", durability.model_retry_seconds, manifest.safety_identifier
        )


def request_settings(source: ModelSource, model: Model, spec: ModelSpec) -> ModelSettings:
    """Return the spec's settings, applied over the pod's own.

    As in the SDK, a model that `app.llm` is given by name gets its default settings unless the app gives any.
    """
    base = source.settings
    if source.takes_defaults and not spec.explicit_settings:
        base = (model.get_default_model_settings() or ModelSettings()).resolve(base)
    if spec.provider_defaults and (defaults := model.get_default_model_settings()) is not None:
        chosen = {name: value for name, value in spec.settings.items() if name not in spec.implicit_settings}
        implicit = [name for name, value in vars(defaults).items() if value and name not in chosen]
        spec = msgspec.structs.replace(spec, settings=chosen, implicit_settings=implicit)
        base = defaults.resolve(base)
    settings = base.resolve(_settings_in(spec))
    if problems := list(raw_fields.problems(settings)):
        raise _invalid_settings(spec, " ".join(problems))
    return sdk_private.without_unwanted_defaults(model, settings, spec)


def _settings_in(spec: ModelSpec) -> ModelSettings:
    if names := sorted(_NEVER_FROM_SPEC.intersection(spec.settings)):
        raise _invalid_settings(
            spec,
            f"the tool pod takes {' and '.join(names)} only from its own copy of the app. "
            "Put these settings in a ModelSettings at module level.",
        )
    try:
        return ModelSettings(**spec.settings)
    except ValidationError as error:
        fault = error.errors()[0]
        raise _invalid_settings(
            spec, f"{fault['loc'][0]} is not valid ({fault['msg']}). Correct it."
        ) from None


def _invalid_settings(spec: ModelSpec, problem: str) -> TurnError:
    return TurnError(
        FailureCode.UNSUPPORTED_CONFIGURATION, f"Agent {spec.agent!r}, in its model settings: {problem}"
    )


def fields_to_add(settings: ModelSettings, model: Model, keeps_reasoning: bool) -> frozenset[str]:
    """Return the names of the fields that we add to a request, unless the app has set them.

    `store` asks that nothing is stored, and `stream_options` that tokens are counted. `include` asks for
    encrypted reasoning, the only form that can be sent back if the provider does not store it.
    """
    fields = set()
    is_chat = isinstance(model, OpenAIChatCompletionsModel)
    # The SDK gives `store` to no other Chat Completions server, and many reject it.
    if settings.store is None and (not is_chat or sdk_private.calls_openai_itself(model)):
        fields.add("store")
    if settings.include_usage is None and not isinstance(model, OpenAIResponsesModel):
        fields.add("stream_options")
    is_asked_for = _ENCRYPTED_REASONING in (settings.response_include or ())
    if keeps_reasoning and not (is_chat or settings.store or is_asked_for):
        fields.add("include")
    # The SDK rejects a value that is given both as a setting and as a raw argument.
    return frozenset(fields.difference(settings.extra_args or ()))


def with_fields(settings: ModelSettings, fields: Collection[str]) -> ModelSettings:
    if "store" in fields:
        settings = replace(settings, store=False)
    if "stream_options" in fields:
        settings = replace(settings, include_usage=True)
    if "include" in fields:
        settings = replace(
            settings, response_include=[*(settings.response_include or ()), _ENCRYPTED_REASONING]
        )
    return settings


def with_hosted_limit(settings: ModelSettings, limit: int) -> ModelSettings:
    """Let the provider make at most this many hosted calls, or fewer if the app says so. Zero is no limit."""
    if not limit:
        return settings
    args = dict(settings.extra_args or {})
    body = dict(settings.extra_body) if isinstance(settings.extra_body, Mapping) else {}
    # In the client, `extra_body` overrides `extra_args`.
    own = body.pop("max_tool_calls", args.get("max_tool_calls"))
    args["max_tool_calls"] = min(limit, own) if isinstance(own, int) else limit
    return replace(settings, extra_args=args, extra_body=body or None)
