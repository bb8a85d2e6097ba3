"""Runs the three services as child processes on one machine, for `dev up` and the testing kit."""
