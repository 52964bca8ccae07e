"""Data sets, their Ray Data streams, and the one training loop on Ray Train."""
