"""Demonstrations, behavior cloning and distillation."""
