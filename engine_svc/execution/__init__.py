"""Runs the executions that this engine owns.

One tool call goes through these modules, in this order:

1. `owner` takes ownership of the execution, and starts an executor for it.
2. `executor` starts attempts on a runtime until the turn ends or suspends.
3. `attempt` receives the runtime's `Schedule`, a request for the outcome of one activity. If the journal has
   the outcome, it answers from there. The docstring of `runtime_svc` tells how the runtime comes to send it.
4. `scheduling` finds the call that the model made, and checks that it may run.
5. `tool_calls` offers the call to a tool pod, and stores the pod's claim and then its outcome. The docstring
   of `toolpod_svc` tells what the pod does in between.
6. `journal` gives the outcome its sequence, which is its place in the order that a replay repeats. Once that
   is durable, the attempt sends the outcome to the runtime.
7. When the agent has its answer, the runtime sends a `Commit`, and `executor` stores it.

A model call goes from `attempt` through `model_requests`, `model_calls`, `model_tries` and `model_responses`
to `journal`. Waits are in `waits`, `workflows` and `open_waits`. `context` has what these modules share.
"""
