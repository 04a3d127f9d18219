"""Helpers that are independent of robots and learning."""
