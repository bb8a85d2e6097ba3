"""The adapter for OpenAI's Responses API, at `/v1/responses`. Each response is one exchange."""
