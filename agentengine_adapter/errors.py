class UnsupportedDurableOpenAIAgentsError(RuntimeError):
    """The app uses something that cannot be recorded and replayed."""


class DurableOpenAIAgentsStateError(ValueError):
    """A stored conversation cannot be continued."""
