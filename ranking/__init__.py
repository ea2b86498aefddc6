"""Learned rankers and their evaluation."""
