"""Sends activities to the engine, and delivers their outcomes in an order that a replay repeats."""
