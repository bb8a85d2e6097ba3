"""Calls model providers, and converts their output to the conversation's items.

One model call passes through these modules, in this order:

1. `registry` returns the model's caller. `sources` finds the model in the pod's own copy of the app.
2. `caller` prepares the request (`settings`, `request`), and makes each try (`try_state`).
3. A driver sends the try: `direct` for the SDK's own two models, and `custom` for any other.
4. `responses_stream` or `chat_stream` reads the answer, and `output` normalizes its items.
5. If the try fails, `failures` classifies the error, and `retries` decides whether to try again.
"""

from toolpod_svc.models.caller import ModelCaller, ModelCallError
from toolpod_svc.models.registry import ModelRegistry
from toolpod_svc.models.sources import UnknownModel

__all__ = ["ModelCallError", "ModelCaller", "ModelRegistry", "UnknownModel"]
