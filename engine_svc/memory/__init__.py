"""Long-term memory: the operations that tools can call, and the search that ranks memories."""
