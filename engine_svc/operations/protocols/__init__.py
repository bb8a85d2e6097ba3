"""What OpenAI's protocols and AG-UI need from the engine: exchanges, and finding their sessions."""
