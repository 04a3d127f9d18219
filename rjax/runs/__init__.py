"""Run directories: typed configs, checkpoints, logs and stored formats."""
