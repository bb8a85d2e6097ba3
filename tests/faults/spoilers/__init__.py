"""Each spoiler changes a sound report so that one checker must refuse it.

They are no test files, since each of those would need a fault run of its own.
"""

from tests.faults.spoilers import agents, bad_turns, people, queues, webhooks, workflows
from tests.faults.spoilers.editing import SPOILERS

__all__ = ["SPOILERS", "agents", "bad_turns", "people", "queues", "webhooks", "workflows"]
