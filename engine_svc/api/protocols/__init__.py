"""Adapters for the protocols of chat clients: OpenAI's Chat Completions and Responses, and AG-UI.

An adapter only translates. It turns a request into an exchange, and the turn's events into the events of its
protocol.
"""
