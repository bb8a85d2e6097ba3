"""Names the provider behind a model, and prices a call by the data that genai-prices ships with.

The tool pod does this because only it knows a model's address. The engine applies the operator's own prices.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from agents import Model
from openai import AsyncAzureOpenAI

from agentengine._internal import money
from agentengine._internal.wire.toolpod_pb2 import ModelOutput
from toolpod_svc.models import sdk_private

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

_LIBRARY_PREFIX = re.compile("^(litellm|any-llm)/")
_LIBRARY_CLASSES = {"LitellmModel", "AnyLLMModel"}
# The libraries' names for providers that genai-prices knows by another.
_ALIASES = {"azure_ai": "azure", "azureopenai": "azure", "fireworks_ai": "fireworks"}
# These prefixes name a protocol or a gateway, and say nothing about who serves the model.
_GATEWAYS = ("openai", "litellm_proxy", "gateway")
_SEARCHES = {"web_search_call": "web_searches", "file_search_call": "storage_searches"}


@dataclass
class Billing:
    """What a response says about its price, beside its counts of tokens."""

    # The model that answered. It may be a dated version, or the model behind a deployment's name.
    model: str = ""
    service_tier: str = ""
    # More of what it used, under the names that genai-prices has for it.
    units: Counter[str] = field(default_factory=Counter)

    def record(self, model: object, service_tier: object) -> None:
        """Record the response's model and tier.

        The first model name stands, since the SDK's own events repeat the name that was asked for.
        """
        if isinstance(model, str) and model.isprintable() and not self.model:
            self.model = model[:256]
        if isinstance(service_tier, str):
            self.service_tier = service_tier

    def count_searches(self, response: Iterable[Mapping[str, Any]]) -> None:
        """Count the hosted searches. The provider charges for each, but not for opening a page it found."""
        for item in response:
            unit = _SEARCHES.get(item.get("type", ""))
            if unit and (item.get("action") or {}).get("type", "search") == "search":
                self.units[unit] += 1


class Pricer:
    """Prices the calls of one model. The first `Pricer` imports the prices, so its constructor blocks."""

    def __init__(self, name: str, model: Model) -> None:
        client = sdk_private.client_of(model)
        url = str(client.base_url if client else getattr(model, "base_url", None) or "")
        self._name, prefix = _LIBRARY_PREFIX.sub("", name), ""
        if self._name != name or _LIBRARY_CLASSES & {kind.__name__ for kind in type(model).__mro__}:
            prefix, self._name = _split(self._name)
        if isinstance(client, AsyncAzureOpenAI):
            prefix = "azure"
        # Empty if neither the address nor the prefix tells who serves the model.
        self._provider = _provider_at(url) or ("" if prefix in _GATEWAYS else _provider_named(prefix))

    def add_price(self, spent: ModelOutput, billing: Billing) -> None:
        """Add the provider, the model that answered and the cost to a try's counts of tokens."""
        found = _find(self._provider, billing.model) or _find(self._provider, self._name)
        spent.provider, spent.response_model = found[0].id if found else self._provider, billing.model
        # A provider that counts no tokens has still done work, so that cost is unknown.
        if found and (spent.input_tokens or spent.output_tokens):
            cost = _cost(*found, spent, billing)
            if cost is not None:
                spent.cost = cost


def _cost(provider: "Provider", model: "ModelInfo", spent: ModelOutput, billing: Billing) -> int | None:
    from genai_prices import Usage

    usage = Usage(
        input_tokens=spent.input_tokens,
        cache_read_tokens=spent.cached_tokens,
        cache_write_tokens=spent.cache_write_tokens,
        output_tokens=spent.output_tokens,
        output_reasoning_tokens=spent.reasoning_tokens,
        **billing.units,
    )
    context = {"service_tier": billing.service_tier} if billing.service_tier else None
    try:
        return money.cost_of_call(model.calc_price(usage, provider, price_context=context).total_price)
    except ValueError:
        # The counts contradict each other, as when more tokens were cached than were sent.
        return None


@functools.cache
def _providers() -> "list[Provider]":
    """Return the bundled price data, which no update by the app's own code replaces."""
    from genai_prices.data import providers

    return providers


def _split(name: str) -> tuple[str, str]:
    prefix, slash, rest = name.partition("/")
    return (prefix, rest) if slash else ("", name)


def _provider_at(url: str) -> str:
    return next((each.id for each in _providers() if re.match(each.api_pattern, url)), "")


def _provider_named(prefix: str) -> str:
    """Return the provider's id for a prefix. One that has no prices, such as `ollama`, keeps its name."""
    from genai_prices.data_snapshot import find_provider_by_id

    found = find_provider_by_id(_providers(), _ALIASES.get(prefix, prefix)) if prefix else None
    return found.id if found else prefix


@functools.lru_cache(maxsize=1024)
def _find(provider_id: str, name: str) -> "tuple[Provider, ModelInfo] | None":
    """Return the price data of a model. With no provider, it is looked up under the model's maker."""
    # Google's own list of its models has this before each name.
    name = name.lower().removeprefix("models/")
    if provider_id:
        candidates = [each for each in _providers() if each.id == provider_id]
    elif "/" in name:
        prefix, rest = _split(name)
        return _find(_provider_named(prefix), rest)
    else:
        candidates = [each for each in _providers() if each.model_match and each.model_match.is_match(name)]
    for provider in candidates:
        model = provider.find_model(name, all_providers=_providers())
        # The data also lists models that have no price for tokens. Only those that say so are free.
        if model and (
            model.get_prices(datetime.now(UTC)).input_mtok is not None or model.id.endswith(":free")
        ):
            return provider, model
    return None
