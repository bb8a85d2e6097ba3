"""Open Agent Engine's API: the `v1` gRPC stubs."""
