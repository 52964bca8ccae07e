"""Synthetic data whose ratings are known by construction, for the demo and the tests."""
