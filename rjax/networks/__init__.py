"""Policies, their network architectures, distributions and the optimizer."""
