"""Fitting each part of a model. Diagnosis never imports this."""
