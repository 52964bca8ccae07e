"""Plots, overlays and heat maps."""
