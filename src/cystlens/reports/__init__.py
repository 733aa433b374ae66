"""Plots, pages and exports."""
