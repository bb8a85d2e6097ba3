"""The JSON of the HTTP API. The engine serves it, and the client's `to_dict` and `--json` give the same."""
