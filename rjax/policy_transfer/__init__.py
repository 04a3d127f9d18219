"""Observation and action maps between each robot and the union model."""
