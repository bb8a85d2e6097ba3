"""The tool pod: runs models and tools, and alone holds the secrets."""
