"""gRPC between the services: servers, channels, credentials and multiplexed streams."""
