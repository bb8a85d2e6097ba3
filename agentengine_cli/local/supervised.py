"""Runs a service for `LocalServices`, and ends it when the process that started it is gone."""

from agentengine_cli.local.parent_watch import exit_with_parent
from agentengine_cli.main import run_command

if __name__ == "__main__":
    exit_with_parent()
    run_command()
