"""The election task and the status writer that it toggles."""
