"""Loads an app and adapts the Agents SDK, for the runtime, the tool pod and the command line.

This package is private. Apps import `agent_engine_sdk_openai_agents`.
"""
