"""Loads an app and adapts the Agents SDK, for the runtime, the tool pod and the command. It is not public."""
