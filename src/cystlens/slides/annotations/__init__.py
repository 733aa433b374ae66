"""Regions that someone drew on a slide, from QuPath, NDP.view, ASAP or ImageScope."""
