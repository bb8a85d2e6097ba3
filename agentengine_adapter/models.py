"""What `app.llm` returns."""

from dataclasses import dataclass
from typing import Any, NoReturn

from agents import Model, ModelSettings

from agentengine_adapter.errors import UnsupportedDurableOpenAIAgentsError

DEFAULT_LLM_ID = "__default__"


@dataclass(frozen=True, eq=False)
class RegisteredModel(Model):
    """A placeholder for a model in an App's agents.

    The runtime replaces it with one that calls the engine.
    """

    llm_id: str
    model: str | Model
    settings: ModelSettings
    # Under the testing kit: the model that is called in place of `model`.
    stand_in: Model | None = None

    def stream_response(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedDurableOpenAIAgentsError(
            f"The model {self.llm_id!r} from app.llm() was called outside the app's agent graph. "
            "To consult another agent, use Agent.as_tool(); to run the app, use `agentengine dev up`."
        )

    async def get_response(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.stream_response()
