"""The public functions, each in the module of its name, and the steps that they share."""
