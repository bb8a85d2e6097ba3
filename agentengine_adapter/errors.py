"""The public exceptions of `agent_engine_sdk_openai_agents`."""


class UnsupportedDurableOpenAIAgentsError(RuntimeError):
    """The app uses something that cannot be recorded and replayed."""


class DurableOpenAIAgentsStateError(ValueError):
    """A stored conversation cannot be continued."""
