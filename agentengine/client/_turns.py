"""Pickles that release 0.1.0 made name these classes by this module, so it lets them load."""

from agentengine.client import CompletedToolCall, Event, Execution, Interrupt, ToolCall, Usage

__all__ = ["CompletedToolCall", "Event", "Execution", "Interrupt", "ToolCall", "Usage"]
