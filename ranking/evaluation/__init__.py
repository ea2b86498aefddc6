"""Protocols and metrics that compare rankers."""
