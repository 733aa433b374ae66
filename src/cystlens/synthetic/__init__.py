"""Drawn images that imitate H&E. None of them shows real tissue."""
