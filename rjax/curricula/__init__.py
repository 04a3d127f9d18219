"""Curricula over α, auxiliary learners, and the methods that combine them."""
