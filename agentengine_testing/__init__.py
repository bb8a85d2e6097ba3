"""Test an app against a scripted model."""
