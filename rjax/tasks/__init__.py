"""The `Task` interface, the built-in tasks, and the loading of user tasks."""
