"""Unrolling and evaluation of policies in an environment."""
