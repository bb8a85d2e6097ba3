"""What the owner of an execution does: attempts, model calls, tool calls and waits."""
