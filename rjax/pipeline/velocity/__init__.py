"""The stages that take a deployed policy to a deployable one, for the task `velocity`."""
