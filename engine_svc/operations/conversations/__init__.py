"""The operations on sessions and their conversations: read, branch, import and delete."""
