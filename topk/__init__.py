"""Probe and explore, and the baseline algorithms."""
