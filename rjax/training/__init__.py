"""The pure training step, its state, and its execution on several devices."""
