"""What the client returns: frozen dataclasses that are made from the gRPC messages."""
