"""The `agentengine` command."""
