"""The warnings that `dev up` and `agent validate` give about an app."""
