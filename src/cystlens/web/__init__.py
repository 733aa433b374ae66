"""The pathologist's workstation: a server, its background workers and its pages."""
