"""Pipelines: their files, their steps, and running them."""
