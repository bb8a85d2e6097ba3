"""The tool pod: the service that runs model calls and tool calls, and the only one that holds secrets.

One tool call passes through these modules, in this order:

1. `service` reads the engine's offer from a stream.
2. `offers` finds the tool in the pod's own copy of the app, and plans the call or declines it.
3. `tool_calls` claims the call, starts it, and renews the claim while it lasts.
4. `workers.pool` sends the call to a worker process. A tool of agent.yaml's MCP servers goes to `mcp_tools`
   instead.
5. `workers.main` receives the call in the worker, and `workers.invocations` calls the app's function.
6. `tool_calls` turns the result into an outcome, and `reporter` sends that until an engine acknowledges it.

A model call goes from `service` through `model_calls` to the package `models`.
"""
