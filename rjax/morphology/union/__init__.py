"""Builds the union: one MuJoCo model with the elements of both the source and the target robot."""
