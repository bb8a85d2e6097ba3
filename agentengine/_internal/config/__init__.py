"""Configuration: agent.yaml, the services' settings, and the reading of files that users write."""
