"""Architectures, training and export. Only `settings` may be imported without the `train` extra."""
