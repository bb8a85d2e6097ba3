"""What the engine tells an operator about its turns: spans and metrics, with no message content."""
