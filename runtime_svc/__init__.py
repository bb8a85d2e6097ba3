"""The runtime: runs the SDK's Runner, and asks the engine for every model and tool call."""
