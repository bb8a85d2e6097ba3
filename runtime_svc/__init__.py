"""The runtime service: it runs the app's code on the SDK's Runner, and asks the engine for every call.

One tool call passes through these modules:

1. `service` gets a stream from the engine, and `attempts.attempt` starts a thread and an event loop for it.
2. `attempts.chat_turn`, or the app's own workflow, calls `Runner.run`, which is `runner.durable_runner`.
3. `runner.agent_copies` gives the Runner a copy of the agent, whose model and tools call the engine.
4. `models.engine_model` gets the model's response from the engine, with a path for each tool call in it.
5. The Runner invokes the tool, and `tools.function_tools` schedules the activity at that path.
6. `scheduling.scheduler` sends the request. The engine answers from the journal, or has a tool pod run it.
7. The scheduler delivers the outcome once the code is idle, and `tools.function_tools` gives the Runner the
   tool's result.
8. When the Runner returns, `attempts.attempt` sends the engine a `Commit` with the turn's answer.
"""
