"""Measurements. Each module is a command that rewrites its own tables and plots in the docs."""
