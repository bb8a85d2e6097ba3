"""`app.memory`: what a tool calls to use the long-term memory, and what it gets back."""
