"""Turns the Runner's tool calls into activities. Each module handles one kind of tool."""
