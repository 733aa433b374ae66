"""Figures, intervals, comparisons and audits. Nothing here draws or writes."""
