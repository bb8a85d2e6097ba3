"""Starts a service for a test. Every model is replaced by the scripted provider, and no schedule runs."""

import os
import runpy
import sys

PROVIDER_VARIABLE = "AGENTENGINE_SCRIPTED_PROVIDER"


def provider_variables(url: str) -> dict[str, str]:
    """Return the variables that point OpenAI's clients at the scripted provider."""
    return {"OPENAI_API_KEY": "scripted", "OPENAI_BASE_URL": url}


def _script_every_model(url: str) -> None:
    """Make the pod replace each of the app's models with one that calls the scripted provider.

    The variables alone are not enough, because an app can give a model a client with its own URL.
    """
    from agents import Model, OpenAIChatCompletionsModel, OpenAIResponsesModel
    from openai import AsyncOpenAI

    from agentengine_adapter.host_service import host

    def scripted(model: str | Model) -> Model:
        name = model if isinstance(model, str) else getattr(model, "model", None)
        name = name if isinstance(name, str) else type(model).__name__
        client = AsyncOpenAI(base_url=url, api_key="scripted")
        if isinstance(model, OpenAIChatCompletionsModel):
            return OpenAIChatCompletionsModel(name, client)
        return OpenAIResponsesModel(name, client)

    host.model_in_place_of = scripted
    # These are set even if agent.yaml does not grant them, for the clients that tools and embeddings make.
    os.environ.update(provider_variables(url))


def _turn_schedules_off() -> None:
    """Keep the runtime from announcing the app's schedules, whose turns would take a test's steps."""
    from agentengine_adapter.host_service import host

    host.schedules_on = False


if __name__ == "__main__":
    if sys.argv[1] == "toolpod":
        _script_every_model(os.environ[PROVIDER_VARIABLE])
    elif sys.argv[1] == "runtime":
        _turn_schedules_off()
    runpy.run_module("agentengine_cli.local.supervised", run_name="__main__")
