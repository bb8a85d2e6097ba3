"""What the services share. Nothing here is public."""
