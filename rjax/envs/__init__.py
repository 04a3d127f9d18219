"""The environment: batched episodes of a task on the robots of a morph."""
