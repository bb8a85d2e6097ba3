"""Pickles that release 0.1.0 made name these classes by this module, so it lets them load."""

from agentengine.client import Access, Activity, App, Erased, Memory, Message, PolicyMatch, Session

__all__ = ["Access", "Activity", "App", "Erased", "Memory", "Message", "PolicyMatch", "Session"]
