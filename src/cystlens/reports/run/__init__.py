"""What `train` and `evaluate` write."""
