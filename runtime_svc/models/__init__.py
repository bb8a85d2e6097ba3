"""Turns the Runner's model calls into activities, and their outcomes into the SDK's responses."""
