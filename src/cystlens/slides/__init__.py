"""Open any slide or photo, and read regions of it at any scale."""
