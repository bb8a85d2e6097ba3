"""Open Agent Engine's Python API: the `client`, the `v1` gRPC stubs, and `durable` for an app's code."""
