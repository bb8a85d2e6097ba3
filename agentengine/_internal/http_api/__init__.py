"""The JSON of the HTTP API. The engine serves it, and the client and the command give the same."""
