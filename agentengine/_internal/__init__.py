"""Code that the services, the client and the command share. Nothing here is public."""
