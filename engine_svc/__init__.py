"""The engine: records every call, and owns sessions and waits."""
