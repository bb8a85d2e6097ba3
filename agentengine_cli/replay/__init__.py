"""Replays recorded turns against an app's code, to find where it diverges."""
