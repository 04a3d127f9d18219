"""Import and export of policies and demonstrations."""
