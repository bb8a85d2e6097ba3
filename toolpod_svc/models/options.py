"""What the pod's own `agent.yaml` says about model calls."""

from dataclasses import dataclass
from typing import Self

from agentengine._internal.config.manifest import Manifest


@dataclass(frozen=True)
class CallOptions:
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
