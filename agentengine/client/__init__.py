"""The Python client of the engine's API. `Client` blocks, and `AsyncClient` is for asyncio.

with Client() as client:
    print(client.invoke("Hello", user_id="ada").response)
"""

from agentengine.client import errors
from agentengine.client._blocking import Client, Listing, Stream
from agentengine.client._listing import AsyncListing, Page
from agentengine.client._operations import AsyncClient
from agentengine.client._results.executions import (
    CompletedToolCall,
    Event,
    Execution,
    WaitingFor,
)
from agentengine.client._results.interrupts import Interrupt, InterruptOutcome
from agentengine.client._results.messages import CallState, Item, Message, ToolCall, TurnState
from agentengine.client._results.records import (
    Access,
    Activity,
    App,
    Erased,
    Memory,
    PolicyMatch,
    Session,
    Try,
    WebhookDelivery,
    WholeSession,
)
from agentengine.client._results.usage import Usage, UsageGroup
from agentengine.client._stream import AsyncStream

__all__ = [
    "Access",
    "Activity",
    "App",
    "AsyncClient",
    "AsyncListing",
    "AsyncStream",
    "CallState",
    "Client",
    "CompletedToolCall",
    "Erased",
    "Event",
    "Execution",
    "Interrupt",
    "InterruptOutcome",
    "Item",
    "Listing",
    "Memory",
    "Message",
    "Page",
    "PolicyMatch",
    "Session",
    "Stream",
    "ToolCall",
    "Try",
    "TurnState",
    "Usage",
    "UsageGroup",
    "WaitingFor",
    "WebhookDelivery",
    "WholeSession",
    "errors",
]

# Pickles name the results by this public module, so that they still load after a private module has moved.
for _name in __all__:
    if hasattr(_class := globals()[_name], "__dataclass_fields__"):
        _class.__module__ = __name__
