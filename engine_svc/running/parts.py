"""What a run's model and tool calls work with. It outlives an attempt."""

from dataclasses import dataclass

from agentengine._internal.settings import EngineSettings
from engine_svc.policies.enforcer import Enforcer
from engine_svc.running.journal import Journal
from engine_svc.running.pods import Pods
from engine_svc.running.work import Work


@dataclass(frozen=True)
class Parts:
    journal: Journal
    work: Work
    pods: Pods
    settings: EngineSettings
    policies: Enforcer | None
