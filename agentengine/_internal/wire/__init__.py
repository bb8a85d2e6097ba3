"""The gRPC contract between the three services."""
