"""Searching settings on Ray Tune, and the built-in sweeps."""
