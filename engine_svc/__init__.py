"""The engine: the service that clients call. It records every call, and owns sessions and waits.

It runs none of the app's code. A runtime (`runtime_svc`) runs the agent, and a tool pod (`toolpod_svc`) runs
model calls and tools. `service` builds the engine's parts and serves its ports.

A `POST /invoke` passes through these modules, in this order:

1. `api.http.app` authenticates and parses the request, and calls the operation that `api.endpoints` lists.
2. That is `Turns.invoke` in `operations.control.turns`. It starts the turn, and then waits for the result.
3. `operations.control.invoke` builds the execution, and gives it to `execution.owner` to store and run.
4. The package `execution` runs the turn with a runtime and the tool pods, and stores the answer. Its
   docstring follows one tool call.
5. `operations.streaming.subscriptions` sees the turn end or suspend, and returns it for the API to send.
"""
