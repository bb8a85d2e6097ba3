"""Authentication and authorization of the clients of the public APIs."""
