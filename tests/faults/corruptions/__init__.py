"""Each corruption changes a sound report so that one checker must reject it.

These modules are not test files, since each of those would need a fault run of its own.
"""

from tests.faults.corruptions import agents, bad_turns, people, queues, webhooks, workflows
from tests.faults.corruptions.editing import CORRUPTIONS

__all__ = ["CORRUPTIONS", "agents", "bad_turns", "people", "queues", "webhooks", "workflows"]
