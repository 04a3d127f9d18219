"""Reinforcement learning algorithms, as pure functions of an explicit state."""
